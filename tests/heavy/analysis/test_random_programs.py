"""Random programs in PyTorch, to compare what the analysis says with what running them gives."""

from typing_tests.programs import audit


def test_the_analysis_agrees_with_running():
    audit.assert_agreement("torch", 250)
