"""Source files: finding them, parsing them, and what each has read."""
