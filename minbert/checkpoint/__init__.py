"""Models on disk and on the hub: the families, their key names, and reading and writing folders."""
