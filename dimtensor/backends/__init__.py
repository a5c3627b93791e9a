"""Other array libraries' data inside tensors.

An op's body is written for arrays that behave as NumPy's do. `Foreign` makes another library's
array behave so, and a `Library`, which is bound to one device, is its `xp`. What NumPy defines
beyond the Array API standard is in `functions` and `indexing`, once for all libraries; each
library's own quirks are in the module of its name, which is imported on first use.
"""
