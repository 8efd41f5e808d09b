"""What generated code runs on: the target, the JIT, the worker pool and the disk cache."""
