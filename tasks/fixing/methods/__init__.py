"""The ways to fix a classifier, one a file."""
