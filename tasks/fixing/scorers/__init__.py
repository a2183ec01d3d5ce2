"""What a fix is measured by: the mistakes or flips of groups, or agreement on pairs."""
