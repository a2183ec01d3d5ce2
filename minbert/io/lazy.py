"""Names that are imported at their first use. PyTorch takes seconds to import, and not every command needs it."""

import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any


def lazily(package: str, names: Iterable[str], *homes: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, which looks for `names` in its modules `homes`, in that order."""
    known = {*names, *homes}

    def find(name: str) -> Any:
        for module in (importlib.import_module(f"{package}.{home}") for home in homes if name in known):
            if name in vars(module) or module.__name__ == f"{package}.{name}":
                return vars(sys.modules[package]).setdefault(name, vars(module).get(name, module))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
