"""The parts of `--task compare`."""
