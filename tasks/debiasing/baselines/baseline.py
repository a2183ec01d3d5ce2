"""What the baselines share: plain text to work on."""

from typing import Any

from minbert import Swap
from minbert.groups.swap import Groups
from minbert.io import InputError, Source, generator, open_text, read_table
from minbert.tasks.debiasing.encyclopedia import BOLD, read_encyclopedia, without_facts
from minbert.tasks.debiasing.method import Method, MethodSettings
from minbert.tasks.training import Job


class Baseline(Method):
    """Departure: bias-bench reads a dump of Wikipedia. These read some 27,000 of its sentences, or the user's texts."""

    def __init__(self, job: Job[Any], settings: MethodSettings) -> None:
        super().__init__(job, settings)
        data = job.data
        texts = _read(data.own("texts", settings.texts)) if settings.texts else read_encyclopedia(data, BOLD)
        texts = sorted(set(without_facts(texts)))
        self.texts = [texts[n] for n in generator(settings.seed, "texts").permutation(len(texts))]
        self._source = settings.texts or "the public text"

    def naming(self, groups: Groups) -> list[tuple[Swap, list[str]]]:
        """For each kind of groups, the texts that name one."""
        found = {name: (swap, [text for text in self.texts if swap.named(text)]) for name, swap in groups.items()}
        if missing := [name for name, (_, texts) in found.items() if not texts]:
            raise self.too_little(f"no sentence has a word of {missing[0]}")
        return list(found.values())

    def too_little(self, cause: str) -> InputError:
        return InputError(f"{self._source}: {cause}. Give more text, with --texts")


def _read(source: Source) -> list[str]:
    if not str(source).lower().endswith((".txt", ".txt.gz")):
        return read_table(source, {"text": ["text", "sentence"]})["text"]
    with open_text(source) as file:
        lines = [line.strip() for line in file.lines() if line.strip()]
    if not lines:
        raise InputError(f"{source}: the file holds no text")
    return lines
