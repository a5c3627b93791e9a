"""What `dimtensor check` finds in published code, and what it costs."""
