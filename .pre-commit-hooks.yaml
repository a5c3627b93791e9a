- id: dimtensor
  name: dimtensor check
  description: Finds shape bugs in PyTorch, NumPy, einops and dimtensor code, without running it.
  entry: dimtensor check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true # it starts its own processes, and files share what has been read
  minimum_pre_commit_version: 2.9.2
