"""The model card: where a saved model came from, what was done to it, what was measured, and what that leaves open."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from minbert.checkpoint import migrate
from minbert.io import InputError, printable, read_settings, write_text

CARD = "README.md"
EARLIER_MODEL = "earlier-model.txt"  # in a run folder whose model/ is still that of the run which it replaced
ON_SAMPLE = "in part on a small model-written SAMPLE"  # said of a step
_MARK = "<!-- minbert wrote this card, and replaces it when it saves a model here. Delete this line to keep it. -->"
_CACHED = re.compile(r"models--([\w.-]+)/snapshots/([0-9a-f]+)")
_LIMITS = """\
- A good bias score does not show that a model is fair. The benchmarks are small and English, and cover few groups.
- A damaged or constant model scores well on bias too. Read each bias figure beside the harm checks or the accuracy.
- The figures hold for the rows that were scored. Their intervals cover those rows, and not the training seed.
- Less bias in an encoder need not carry over to a classifier that is built on it. Measure that on your own data.
- The licence and the limits of the starting model and of the training data still apply.
"""
_PROJECTED = """\
- **A bare `AutoModel`'s states are not projected.** The projection is in what reads them: the masked-language-model
  head, the pooler, and a dense module for sentence-transformers. A head of your own on `last_hidden_state` misses it.
"""


@dataclass(frozen=True)
class History:
    """Where a model came from, and what was done to it. It is kept in config.json, so it passes from model to model."""

    origin: str = "random weights"
    revision: str = ""  # if the origin is on the hub
    steps: tuple[str, ...] = ()
    projected: bool = False  # whether what reads the last states maps them first
    trained_on: tuple[str, ...] = ()  # the hashes of the user's labelled files

    @property
    def on_sample(self) -> bool:
        return any(ON_SAMPLE in step for step in self.steps)

    def followed_by(self, step: str) -> History:
        return replace(self, steps=(*self.steps, step))

    @classmethod
    def of(cls, folder: Path, config: Mapping[str, Any]) -> History:
        match config.get("minbert"):
            case {"origin": str(origin), "revision": str(revision), "steps": list(steps), **more}:
                hashes = more.get("trained_on")
                files = tuple(map(str, hashes)) if isinstance(hashes, list) else ()
                return cls(origin, revision, tuple(map(str, steps)), more.get("projected") is True, files)
        if cached := _CACHED.fullmatch("/".join(folder.parts[-3:])):
            return cls(get_model_name(folder), cached[2])
        if known := migrate.history(holding_run(folder)):
            return cls(**known)
        return cls(f"the folder {folder.resolve().name}")  # a card may be published, so it holds no whole path


def get_model_name(directory: Path) -> str:
    """The hub name for a directory in the hub's cache, or else the path."""
    cached = _CACHED.fullmatch("/".join(directory.parts[-3:]))
    return cached[1].replace("--", "/") if cached else str(directory)


def holding_run(folder: Path) -> dict[str, Any]:
    """The config.json of the run that saved the model in `folder`, if one did."""
    file = folder.absolute().parent / "config.json"
    is_earlier = folder.name == "model" and file.with_name(EARLIER_MODEL).exists()
    is_its_own = folder.name in ("model", "candidate", "start-model") and not is_earlier
    with suppress(InputError):
        if is_its_own and {"format", "task", "settings"} <= (config := read_settings(file)).keys():
            return config
    return {}


def is_our_card(file: Path) -> bool:
    return file.is_file() and _MARK.encode() in file.read_bytes()


def measured(file: Path) -> list[str]:
    """The figures in a card of ours, for a copy of the same weights."""
    text = file.read_text(encoding="utf-8", errors="replace") if is_our_card(file) else ""
    section = text.partition("\n## What was measured\n")[2].partition("\n## ")[0]
    return re.findall(r"(?m)^    (.*)", section)


def write_card(folder: Path, history: History, figures: Sequence[str] = ()) -> None:
    """A card that someone else wrote is left as it is."""
    if (folder / CARD).exists() and not is_our_card(folder / CARD):
        return
    on_hub = history.revision and re.fullmatch(r"[\w.-]+(/[\w.-]+)?", history.origin)
    base, origin = f'base_model: "{history.origin}"\n' if on_hub else "", history.origin
    table = f"Brackets hold 95% intervals.\n\n{_verbatim(figures)}"
    sections = {
        "Where it came from": _verbatim([f"{origin}, at commit {history.revision}" if on_hub else origin]),
        "What was done": _verbatim(history.steps) or "Nothing that minbert has a record of.\n",
        "What was measured": table if figures else "Nothing, for these weights. `--task audit` measures a model.\n",
        "Limits": _PROJECTED + _LIMITS if history.projected else _LIMITS,
    }
    body = "\n".join(f"## {title}\n\n{text}" for title, text in sections.items())
    write_text(folder / CARD, f"---\n{base}tags: [minbert]\n---\n{_MARK}\n\n# A model saved by minbert\n\n{body}")


def _verbatim(texts: Iterable[str]) -> str:
    """An indented block, which no text can break out of."""
    return "".join(f"    {line}\n" for text in texts for line in printable(text).split("\n"))
