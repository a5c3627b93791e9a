"""What Python's statements, expressions, calls and classes do."""
