"""The parts of `--task predict` and `--task export`."""
