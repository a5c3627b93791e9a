import pytest

import dimtensor as dt


@pytest.fixture(autouse=True)
def _seeded():
    dt.random.seed(0)
