"""`compile`: tracing, the proof that a trace holds, rewrites and replay."""
