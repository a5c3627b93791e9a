"""The ops, one module a family. See `dimtensor.core.op.op` for what makes one."""
