"""The values of the interpreter, and what is known of them on each path."""
