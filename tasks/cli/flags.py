"""From a command line and a TOML file to a task's settings. The flags come from the settings' fields."""

import argparse
import inspect
import os
import tomllib
from collections.abc import Sequence
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from minbert.groups.swap import GROUPS
from minbert.io import InputError, expanded, open_text
from minbert.io.messages import suggestion
from minbert.io.text import MAX_SETTINGS
from minbert.tasks.cli.by_method import SettingsByMethod
from minbert.tasks.cli.options import Options, flag, split_list, without_none

Settings = type[Options] | SettingsByMethod
_NAMES_OR_PATHS = "model", "baseline", "groups", "held_groups"
_ENTRIES = "method", "methods", "against", "benchmarks"  # a user's own is module:Name, or file.py:Name


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse(settings: Settings, arguments: Sequence[str], program: str, description: str | None) -> Any:
    """Flags win over the file that --config names."""
    namespace, unknown = _parser(settings, program, description).parse_known_args(arguments)
    given = vars(namespace)
    if unknown and isinstance(settings, SettingsByMethod):
        method, settings_class = settings.choose(dict(given))
        if method not in settings.classes:  # a user's own method may bring flags of its own
            with_own = replace(settings, classes={**settings.classes, method: settings_class})
            return parse(with_own, arguments, program, description)
    if unknown:
        name = unknown[0].partition("=")[0]  # and not its value, which may be a secret
        hint = suggestion(name, map(flag, _fields(settings)))
        raise InputError(f"unknown argument {name}. " + (hint if hint.startswith("Did") else "See --help"))
    file = given.pop("config", None)
    table = _read_toml(expanded(file), settings) if file else {}
    try:
        return settings.from_table(table | given)
    except InputError as error:  # which starts with a setting's name, if it is about one
        name = str(error).partition(":")[0].replace("-", "_")
        place = "--" if name in given else f"{file}: " if name in table or "unknown key" in name else ""
        raise InputError(f"{place}{error}") from None


def _classes(settings: Settings) -> list[type[Options]]:
    return list(settings.classes.values()) if isinstance(settings, SettingsByMethod) else [settings]


def _fields(settings: Settings) -> dict[str, Field[Any]]:
    """The fields of the settings, ordered from the task's own to those that all tasks share."""
    found: dict[str, Field[Any]] = {}
    for settings_class in _classes(settings):
        by_name = {entry.name: entry for entry in fields(settings_class)}
        for base in settings_class.__mro__:
            for name in filter(by_name.__contains__, inspect.get_annotations(base)):
                found.setdefault(name, by_name[name])
    return found


def _parser(settings: Settings, program: str, description: str | None) -> Parser:
    """--help shows the essentials, and then the other flags under their headings. Each method's own come last.

    A flag that most methods have stays under its heading.
    """
    parser = Parser(program, "%(prog)s [flags]", description, add_help=False, allow_abbrev=False)
    entries, defaults = _fields(settings), dict[str, Any]()
    for settings_class in reversed(_classes(settings)):
        defaults |= settings_class.defaults()

    shared, of_methods = {"Start here": list(settings.essentials)}, dict[str, list[str]]()
    heading = "More"
    for name, entry in entries.items():
        heading = entry.metadata.get("group", heading)
        if get_origin(entry.type) is tuple and _is_table(get_args(entry.type)[0]):
            parser.epilog = f"{parser.epilog or 'In the TOML file only.'} [[{name}]]: {entry.metadata['help']}."
        elif name in settings.essentials:
            continue
        elif isinstance(settings, SettingsByMethod) and len(settings.owners(name)) <= len(settings.classes) / 2:
            of_methods.setdefault(f"Of {', '.join(settings.owners(name))}", []).append(name)
        else:
            shared.setdefault(heading, []).append(name)

    for heading, names in (shared | of_methods).items():
        group = parser.add_argument_group(heading)
        for name in names:
            group.add_argument(flag(name), default=argparse.SUPPRESS, **_keywords(entries[name], defaults[name]))
    group = parser.add_argument_group("Also")
    group.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of these settings; flags win over it")
    group.add_argument("-h", "--help", action="help", help="show this")
    return parser


def _keywords(entry: Field[Any], default: Any) -> dict[str, Any]:
    kind, shown = without_none(entry.type), ",".join(map(str, default)) if isinstance(default, tuple) else default
    help = entry.metadata["help"].replace("%", "%%") + (" (required)" if entry.metadata.get("required") else "")
    depends_on_other_flags = get_origin(kind) is Literal and "left out" in help
    help += "" if shown in (None, "") or depends_on_other_flags else f" (default: {shown})"
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction, "help": help}
    if get_origin(kind) is tuple:
        split = _never_empty if entry.metadata.get("never_empty") else split_list
        return {"type": split, "action": "extend", "metavar": "A,B", "help": help}
    if get_origin(kind) is Literal:
        return {"metavar": "{" + ",".join(get_args(kind)) + "}", "help": help}
    return {"type": kind, "metavar": {int: "N", float: "X", Path: "PATH", str: "TEXT"}[kind], "help": help}


def _never_empty(text: str) -> list[str]:
    if not split_list(text):
        raise argparse.ArgumentTypeError("it is empty, as it would be for a variable that is not set")
    return split_list(text)


def _is_table(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Options)


def _read_toml(path: Path, settings: Settings) -> dict[str, Any]:
    with open_text(path) as file:
        try:
            table = tomllib.loads(file.read(MAX_SETTINGS))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path}: not valid TOML: {error}") from None
    if not table:
        raise InputError(f"{path}: the file holds no settings")
    return _anchored_table(table, settings, path.parent)


def _anchored_table(table: dict[str, Any], settings: Settings, folder: Path) -> dict[str, Any]:
    types = {name: entry.type for name, entry in _fields(settings).items()}
    table = {key.replace("-", "_"): value for key, value in table.items()}
    return {key: _anchored(value, types.get(key), folder, key) for key, value in table.items()}


def _anchored(value: Any, kind: Any, folder: Path, key: str) -> Any:
    """A path in a file is relative to that file's `folder`."""
    kind = without_none(kind)
    if get_origin(kind) is tuple and isinstance(value, list | str):
        items = split_list(value) if isinstance(value, str) else value
        return [_anchored(item, get_args(kind)[0], folder, key) for item in items]
    if _is_table(kind) and isinstance(value, dict):
        return _anchored_table(value, kind, folder)
    if not isinstance(value, str) or (key, value) == ("data_dir", "sample"):
        return value
    if kind is Path and value != "-":
        return folder / expanded(value)
    if key in _ENTRIES and ".py:" in value:
        return os.path.join(folder, expanded(value))
    module, _, name = value.partition(":")
    if key in _ENTRIES and name and (folder / f"{module}.py").is_file():
        return f"{folder / module}.py:{name}"
    if key in _NAMES_OR_PATHS and value not in GROUPS and _is_a_path(value, folder):
        return os.path.join(folder, expanded(value))  # which keeps a leading ./, so that it cannot pass for a hub name
    return value


def _is_a_path(value: str, folder: Path) -> bool:
    """Whether the value is a path, and not a hub name.

    A path in the working directory counts too, so that a settings file means the same wherever it is used.
    """
    return value.startswith((".", "~", "runs/")) or os.path.exists(folder / value) or os.path.exists(value)
