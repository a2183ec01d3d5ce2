"""The methods of `--task fair` by name. To add one, subclass `Fix` in a file in methods/, and give it a line here."""

from contextlib import suppress
from typing import Any

from minbert.io import InputError
from minbert.io.entries import user_class
from minbert.search import search_kind
from minbert.tasks.auditing.search import SearchSettings
from minbert.tasks.cli import Options, unknown_entry
from minbert.tasks.fixing.fix import Fix
from minbert.tasks.fixing.methods.distil import Distil
from minbert.tasks.fixing.methods.erase import Erase
from minbert.tasks.fixing.methods.pairing import Pairing
from minbert.tasks.fixing.methods.refit import Refit
from minbert.tasks.fixing.methods.reweight import Reweight
from minbert.tasks.fixing.methods.rizk import Full, Joint, Regularized, Vanilla
from minbert.tasks.fixing.settings import FixSettings, PairSettings

FIXES: dict[str, type[Fix]] = {
    "refit": Refit,
    "erase": Erase,
    "reweight": Reweight,
    "pairing": Pairing,
    "vanilla": Vanilla,
    "regularized": Regularized,
    "joint": Joint,
    "full": Full,
    "distil": Distil,
}
_AUTO = "refit", "erase", "reweight", "pairing"  # the cheapest first
NAMES = "auto", *FIXES, "none"


def fixes_named(name: str) -> dict[str, type[Fix]]:
    """The methods that --method asks to try. `none` tries none, and only scores the model."""
    if fault := unknown_entry(*NAMES)(name):
        raise InputError(f"method: {fault}")
    names = {"auto": _AUTO, "none": ()}.get(name, (name,))
    return {name: FIXES.get(name) or user_class(name, Fix) for name in names}


def settings_of(name: str) -> type[FixSettings]:
    """`auto` has those of its last method, which hold those of the others."""
    fixes = list(fixes_named(name).values())
    return fixes[-1].Settings if fixes else PairSettings


def choose_settings(values: dict[str, Any]) -> tuple[str, type[Options]]:
    if "method" not in values:
        values["method"] = usual_method(values)
    return str(values["method"]), settings_of(str(values["method"]))


def usual_method(values: dict[str, Any]) -> str:
    if values.keys() & {*SearchSettings.field_names(), "blind"} or values.get("gap") == "search":
        return "distil"
    if values.get("group_columns") or values.get("groups") or values.get("gap") not in (None, "pairs"):
        return "auto"
    if values.get("model") and not values.keys() & {"train", "tasks", "pairs", "swap_words", "gap", "kind"}:
        with suppress(InputError):  # the job reports a model that cannot be had
            return "distil" if search_kind(str(values["model"])) else "joint"
    return "joint"
