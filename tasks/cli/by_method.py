"""The settings of a task that has several methods, each with a class of settings of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from minbert.io import InputError
from minbert.tasks.cli.options import Options, as_settings, flag


@dataclass(frozen=True)
class SettingsByMethod:
    """Call this as you would a class of settings. It gives an instance of the chosen method's class."""

    classes: Mapping[str, type[Options]]  # of the built-in methods, by name. --help shows the defaults of the first.
    # From the values that were given to the method's name and its class. It may fill in the value that names it.
    choose: Callable[[dict[str, Any]], tuple[str, type[Options]]]
    essentials: tuple[str, ...]  # the flags that --help shows first
    chosen_by: str = "--method"

    def __call__(self, **values: Any) -> Any:
        return self.from_table(values)

    def from_table(self, table: Mapping[str, Any]) -> Any:
        values = as_settings(table)
        method, settings_class = self.choose(values)
        for name in values:
            if name not in settings_class.field_names() and self.owners(name):
                owners = ", ".join(self.owners(name))
                raise InputError(f"{flag(name)} is a flag of {self.chosen_by} {owners}, and this is {method}")
        return settings_class.from_table(values)

    def owners(self, name: str) -> list[str]:
        """The methods that have this setting."""
        return [method for method, settings_class in self.classes.items() if name in settings_class.field_names()]


def check_fits(settings: Options, settings_class: type[Options]) -> None:
    """A copy of one method's settings can name another method, and lack its flags."""
    if settings.field_names() != settings_class.field_names():
        raise InputError("a copy of settings cannot change the method or the recipe. Make new Settings")
