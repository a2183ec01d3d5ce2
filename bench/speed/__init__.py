"""The speed benchmark: `python -m minbert.bench.speed`. It is a program, and has no public names."""
