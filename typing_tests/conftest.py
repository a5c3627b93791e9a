collect_ignore = ["cases"]  # programs for mypy, many of them wrong on purpose
