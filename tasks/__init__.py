"""What the command line runs. Each public module has a frozen `Settings` class and `run(settings)`."""
