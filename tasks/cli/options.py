"""Settings as frozen dataclasses whose fields know their default, their help text and their range."""

import csv
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import InitVar, dataclass, field, fields
from numbers import Integral
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Literal, Self, Union, get_args, get_origin

from minbert.io import InMemory, InputError, expanded
from minbert.io.messages import suggestion

_UNSET = object()
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", Path: "a path"}


def option(default: Any, help: str, *, low: float = 0, high: float = math.inf, **more: Any) -> Any:
    """A field. It starts unset, so that a recipe can fill what the user left. A number must lie in [low, high].

    With `positive` it must not be 0. `fault` gives what is wrong with a text, if anything. `group` starts a new
    heading in --help.
    """
    return field(default=_UNSET, metadata={"default": default, "help": help, "low": low, "high": high, **more})


def unknown_entry(*names: str) -> Callable[[str], str | None]:
    """A `fault` for the entries of a registry. A user's own is `module:Name`."""

    def fault(name: str) -> str | None:
        if ":" in name or name in names:
            return None
        return f"{name!r} is unknown. {suggestion(name, [*names, 'module:Name'])}"

    return fault


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """A value comes from the caller, else from a preset (a recipe, or --quick), else from the field's default."""

    essentials: ClassVar[tuple[str, ...]] = ()  # the fields that --help shows first
    # The values that the caller did not give. dataclasses.replace hands them on, so that a copy can tell them apart.
    _filled: InitVar[Mapping[str, Any] | None] = None

    def __post_init__(self, filled_in_original: Mapping[str, Any] | None) -> None:
        original = filled_in_original or {}  # empty unless this is a copy
        values = as_settings({name: getattr(self, name) for name in self.field_names()})
        given = {name: value for name, value in values.items() if value != original.get(name, _UNSET)}
        self._assign({entry.name: entry.metadata["default"] for entry in fields(self)} | given)
        self._assign(self.presets() | given)  # the presets may depend on any other value
        filled = {name: getattr(self, name) for name in self.field_names() if name not in given}
        if moved := [name for name in filled if name in original and filled[name] != original[name]]:
            raise InputError(f"this change also sets {', '.join(moved)}, which a copy cannot do. Make new Settings")
        object.__setattr__(self, "_filled", filled)
        for entry in fields(self):
            if entry.metadata.get("required") and not getattr(self, entry.name):
                raise InputError(f"give {flag(entry.name)}: {entry.metadata['help']}")
        self.check()

    @classmethod
    def field_names(cls) -> list[str]:
        return [entry.name for entry in fields(cls)]

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Unchecked, since a task may have required settings."""
        blank = object.__new__(cls)
        blank._assign({entry.name: entry.metadata["default"] for entry in fields(cls)})
        return vars(blank) | blank.presets()

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """Make settings from a TOML table, whose keys may be spelt as flags are."""
        values = as_settings(table)
        for key in values:
            if key not in cls.field_names():
                raise InputError(f"unknown key {key!r}. {suggestion(key, cls.field_names())}")
        return cls(**values)

    def given(self, name: str) -> bool:
        return name not in self.__dict__["_filled"]

    def refuse(self, names: Iterable[str], cause: str) -> None:
        """Raise an error if one of these settings has been changed from its default."""
        for name in names:
            if self.given(name) and getattr(self, name) != self.defaults()[name]:
                raise InputError(f"{flag(name)} {cause}")

    def presets(self) -> dict[str, Any]:
        return {}

    def check(self) -> None:
        """Refuse values that are each valid but do not go together."""

    def _assign(self, values: Mapping[str, Any]) -> None:
        for entry in fields(self):
            if entry.name in values:
                try:
                    object.__setattr__(self, entry.name, _checked(values[entry.name], entry.type, entry.metadata))
                except InputError as error:
                    raise InputError(f"{entry.name.replace('_', '-')}: {error}") from None


def as_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """The table with `_` for `-` in its keys, and with NumPy's and pandas' numbers and arrays as Python's."""
    return {key.replace("-", "_"): x.tolist() if hasattr(x, "tolist") else x for key, x in table.items()}


def split_list(text: str) -> list[str]:
    """Split a list at its commas. An item that holds a comma goes in double quotes, as in CSV."""
    parts = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [part.strip() for part in parts if part.strip()]


def without_none(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) in (Union, UnionType) else kind


def _checked(value: Any, kind: Any, limits: Mapping[str, Any]) -> Any:
    """`value` as the type `kind`, or an error that says what was expected."""
    if value is None and without_none(kind) is not kind:
        return None
    kind = without_none(kind)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        if value not in arguments:
            raise InputError(f"{value!r} is unknown. {suggestion(str(value), arguments)}")
        return value
    if origin is tuple:
        items = split_list(str(value)) if isinstance(value, str | Integral) else value
        if not isinstance(items, list | tuple):
            raise InputError(f"expected a list, found {value!r}")
        if arguments[0] is str:  # labels, and the columns of a table with no header, are often numbers
            items = [str(item) if isinstance(item, Integral) else item for item in items]
        return tuple(_checked(item, arguments[0], limits) for item in items)
    if origin is dict or issubclass(kind, Options):
        if origin is None and isinstance(value, kind):
            return value
        if not isinstance(value, Mapping):
            raise InputError(f"expected a table, found {value!r}")
        if origin is dict:
            return {key: _checked(item, arguments[1], limits) for key, item in value.items()}
        return kind.from_table(value)
    if kind is Path and isinstance(value, InMemory):
        return value
    if kind in (Path, str) and isinstance(value, str | Path):
        if fault := limits.get("fault") and limits["fault"](str(value)):
            raise InputError(fault)
        return expanded(value) if kind is Path else str(value)
    if type(value) is not kind and (kind, type(value)) != (float, int):
        raise InputError(f"expected {_KINDS[kind]}, found {value!r}")
    if kind in (int, float):
        low, high = limits["low"], limits["high"]
        if not (low <= value <= high and abs(value) < 2**63) or (limits.get("positive") and value == 0):
            lower = "above 0" if limits.get("positive") else f"at least {low:g}"
            upper = f" and at most {high:g}" if high < 2**63 else ""
            raise InputError(f"{value} is out of range: it must be {lower}{upper}")
    return kind(value)
