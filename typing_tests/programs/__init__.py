"""Random programs, to compare what the analysis and mypy say with what running them gives.

A program is written one statement at a time, and each is run at once under several assignments of
sizes and flags. A statement that runs under all of them is kept, and one that fails on its shapes
may be planted as a fault. So the writer knows no shape rule.

A seed fixes the program and its `dialects.Dialect`. Most are made of `grammar`, which is Python's
control flow around a few ops. Those for mypy are made of `templates`, which is all of dimtensor's
ops. `audit` judges the analysis on both, and `judge` judges mypy.

    python -m typing_tests.programs --count 5000 --jobs 2
    python -m typing_tests.programs --shrink SEED
"""
