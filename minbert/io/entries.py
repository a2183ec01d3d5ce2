"""Loading a user's own benchmark or method from `module:Name`."""

import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from minbert.io.errors import InputError
from minbert.io.sampling import seed_for


def user_class(name: str, base: type) -> Any:
    """`module` is looked for in the working directory first. It may also be the path of a .py file."""
    where, _, attribute = name.rpartition(":")
    folder, module = (Path(where).parent, Path(where).stem) if where.endswith(".py") else (Path(), where)
    if not all(part.isidentifier() for part in module.replace("-", "_").split(".")):
        raise InputError(f"{name}: write your own as module:Name, or as path/to/file.py:Name")
    sys.path.insert(0, str(folder.absolute()))
    try:
        is_file = where.endswith(".py") and Path(where).is_file()
        found = _from_file(Path(where)) if is_file else importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and lacks something: its author needs the traceback
        raise InputError(f"{name}: there is no module {module}, in {folder.absolute()} or installed") from None
    entry: Any = getattr(found, attribute, None)
    if not (inspect.isclass(entry) and issubclass(entry, base)):
        raise InputError(f"{name}: {found.__file__} has no subclass of {base.__name__} named {attribute}")
    if inspect.isabstract(entry):
        raise InputError(f"{name}: it must define {', '.join(sorted(vars(entry)['__abstractmethods__']))}")
    return entry


def source_of(entry: type) -> Path | None:
    """The file of a user's own class. A run records its hash, so that it is not resumed with other code."""
    file = getattr(sys.modules.get(entry.__module__), "__file__", None)
    return Path(file) if file and Path(file).is_file() and not entry.__module__.startswith("minbert.") else None


def _from_file(path: Path) -> ModuleType:
    """Under a name of its own, since another folder may have a file that is called the same."""
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{seed_for(str(path.resolve()))}", path.resolve())
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
