"""Finds shape bugs in source code, which it never imports or runs. See `project.Project`."""
