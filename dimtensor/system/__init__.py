"""The process around the tensors: forks, signals, files, threads and the source of randomness."""
