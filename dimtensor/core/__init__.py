"""Storage, Tensor, Op and the dispatch point."""
