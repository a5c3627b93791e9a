"""Annotations and signatures: reading them, and holding values to them."""
