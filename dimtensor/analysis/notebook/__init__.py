"""Checks a notebook's cell against the objects that are alive in its kernel."""
