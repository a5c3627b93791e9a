"""Ops run on specs in place of data."""
