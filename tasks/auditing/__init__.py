"""What the audit command is made of: its flags, the user's files, the models, and --require."""
