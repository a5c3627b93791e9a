"""Random typed programs, to compare what mypy says with what running them gives.

A program is written one statement at a time, and each is run at once under several assignments of
sizes to its dims. A statement that runs under all of them is correct; one that raises `ShapeError`
under all of them may be planted as a fault. So the writer knows no shape rule.

    python -m typing_tests.programs --count 5000
"""
