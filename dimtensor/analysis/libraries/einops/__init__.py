"""einops' table. Importing a chapter enters its rules."""

from dimtensor.analysis.libraries.einops import layers  # noqa: F401
from dimtensor.analysis.libraries.einops.functions import einops as LIBRARY

__all__ = ["LIBRARY"]
