"""The benchmarks of an encoder, one a file: its bias, and the harm checks."""
