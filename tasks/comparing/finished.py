"""From finished run folders to the rows of a table."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from minbert.io import InputError, read_settings
from minbert.tasks.training import read_config
from minbert.tasks.training.folder import is_run
from minbert.tasks.training.recipe import recipe_of

Rows = dict[str, list[Path]]  # each row's runs, by its name


def rows_of(folders: Sequence[Path]) -> Rows:
    """Runs that differ only in their seed share a row. A comparison stands for its runs, and gives them their names."""
    by_recipe: dict[str, dict[int, Path]] = {}  # for each recipe, its run with each seed
    given_names: dict[str, str] = {}
    for folder in folders:
        for name, run in _runs(folder):
            recipe, seed = recipe_of(read_config(run))
            by_seed = by_recipe.setdefault(recipe, {})
            if seed in by_seed and not name:
                raise InputError(
                    f"--runs: {by_seed[seed]} and {run} have the same model, settings and seed. Leave one out"
                )
            by_seed.setdefault(seed, run)
            given_names[recipe] = given_names.get(recipe) or name
    rows = [list(by_seed.values()) for by_seed in by_recipe.values()]
    if sum(map(len, rows)) < 2:
        raise InputError("--runs: give two runs at least")
    names = [name or _common_name(runs) for name, runs in zip(given_names.values(), rows, strict=True)]
    return {str(runs[0]) if names.count(name) > 1 else name: runs for name, runs in zip(names, rows, strict=True)}


def _runs(folder: Path, name: str = "") -> Iterator[tuple[str, Path]]:
    """The run in a folder, or each run of a comparison with the name of its row."""
    if not is_run(folder):
        raise InputError(f"--runs {folder}: " + ("not a run folder" if folder.is_dir() else "no such folder"))
    if not (folder / "metrics.json").is_file():
        raise InputError(f"--runs {folder}: the run is not finished")
    if name or read_config(folder)["task"] != "compare":
        yield name, folder
        return
    for row, paths in read_settings(folder / "metrics.json").get("runs", {}).items():
        for path in paths:
            yield from _runs(Path(os.path.normpath(folder.resolve() / path)), row)


def _common_name(folders: Sequence[Path]) -> str:
    """`smart` for smart-0 and smart-1."""
    names = [Path(os.path.abspath(folder)).name for folder in folders]
    shared = os.path.commonprefix(names)  # noqa: RUF071 (these are names, and not paths)
    return names[0] if len(names) == 1 else shared.rstrip("-_. ") or names[0]
