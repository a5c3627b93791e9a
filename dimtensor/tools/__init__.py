"""The ways to run the analysis. The command line starts in `command.main`."""
