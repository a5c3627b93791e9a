"""Ops on each element, with broadcasting."""
