"""Ops that keep the elements, and change their arrangement, their dims or their dtype."""
