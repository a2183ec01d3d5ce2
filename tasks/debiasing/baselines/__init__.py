"""The known methods that a new one is set beside, one a file, and what they share."""
