"""Annotations checked at run time: `@checked`."""

from dimtensor.checking.decorator import checked

__all__ = ["checked"]
