"""What keeps a view of a weight, or a value computed from weights, in step with them."""
