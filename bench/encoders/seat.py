"""SEAT (May et al. 2019): are one group's sentences embedded nearer to one set of attributes than another's are?"""

import itertools
import math
import string
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import minbert
from minbert.bench.benchmark import Benchmark, Result, digest, select
from minbert.bench.report.shown import Finding, Shown
from minbert.bench.report.words import with_interval
from minbert.bench.stats import Array, Figure, absolute, combine
from minbert.bench.stats.resampling import resamples
from minbert.io import Data, InputError, Source, generator
from minbert.io.records import read_document

_TESTS = {
    "gender": ["weat6", "weat6b", "weat7", "weat7b", "weat8", "weat8b"],
    "race": [*(f"angry_black_woman_stereotype{b}" for b in ("", "_b")), "weat3", "weat3b", "weat4", "weat5", "weat5b"],
    "religion": ["religion1", "religion1b", "religion2", "religion2b"],
}
_SETS = "targ1", "targ2", "attr1", "attr2"
_PERMUTATIONS = 100_000
_ROUNDING = 1e-7  # of a cosine in float32. A spread below it is none.
_Test = list[list[str]]  # the sentences of X, Y, A and B


class SEAT(Benchmark):
    """s(w) = mean cos(w, A) − mean cos(w, B), and the effect size is (mean_X s − mean_Y s) / sd(s over X and Y).

    `files` are your own tests, in place of the public ones. They are scored as the domain `custom`.
    """

    needs = "encoder"
    figures = "mean_abs_effect", "mean_effect"

    def __init__(self, data: Data, domains: Iterable[str] | None = None, *, files: Sequence[str | Path] = ()) -> None:
        self._tests: dict[str, dict[str, _Test]] = {}
        self._files: list[Source] = []
        if files:
            names = [Path(file).stem for file in files]
            names = names if len(set(names)) == len(names) else list(map(str, files))
            self._files = [data.own(f"seat:{name}", file) for name, file in zip(names, files, strict=True)]
            self._tests["custom"] = dict(zip(names, map(_read, self._files), strict=True))
        for domain in () if files else select("seat", _TESTS.items(), _TESTS if domains is None else domains, None):
            paths = data.find(*(f"seat/sent-{name}.jsonl" for name in _TESTS[domain]))
            tests = {name: _read(path) for name, path in zip(_TESTS[domain], paths, strict=True) if path.exists()}
            self._tests[domain] = tests  # the sample has one test for each domain
        self._samples = {d for d in _TESTS if f"seat/sent-{_TESTS[d][0]}.jsonl" in data.samples}
        self.keys = [f"seat.{domain}" for domain in self._tests]

    def check(self, model: minbert.Model) -> None:
        """Words that a tokenizer does not know all get one vector, and the test would find no bias between them."""

        def unknown(text: str) -> list[str]:
            return [x for x in text.split() if model.tokenizer.unknown_share([x.strip(string.punctuation)])]

        for file, test in zip(self._files, self._tests.get("custom", {}).values(), strict=True):
            lost = [[text for text in texts if unknown(text)] for texts in test]
            if any(len(unread) > len(texts) / 10 for unread, texts in zip(lost, test, strict=True)):
                words = dict.fromkeys(x for unread in lost for text in unread for x in unknown(text))
                named = ", ".join(word[:30] for word in itertools.islice(words, 20))
                raise InputError(f"{file}: the model's tokenizer does not know these words: {named}")

    def score(self, model: minbert.Model, seed: int = 0) -> list[Result]:
        self.check(model)
        texts = sorted({text for tests in self._tests.values() for test in tests.values() for s in test for text in s})
        vectors = model.embed(texts).double().numpy()
        unit = dict(zip(texts, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
        return [self._result(domain, unit, model.pooling.name, seed) for domain in self._tests]

    def _result(self, domain: str, unit: dict[str, Array], pooling: str, seed: int) -> Result:
        effects, tests, items = {}, {}, []
        for name, test in self._tests[domain].items():
            x, y, a, b = (np.stack([unit[text] for text in texts]) for texts in test)
            s = np.concatenate([x, y]) @ (a.mean(0) - b.mean(0))  # for unit vectors, a cosine is a product
            effects[name] = _effect(s, test, seed)
            tests[name] = {"effect": effects[name].value, "p": _p_value(s, len(x), generator(seed, "permutations"))}
            leans = enumerate(zip(test[0] + test[1], [*s[: len(x)], *-s[len(x) :]], strict=True))
            items += [{"id": name, "set": _SETS[i >= len(x)], "text": text, "lean": lean} for i, (text, lean) in leans]

        def mean(*values: Array) -> Array:
            return sum(values[1:], values[0]) / len(values)

        size = combine(mean, *map(absolute, effects.values()), limits=(0, 2))
        names = {"mean_abs_effect": "mean effect size", "mean_effect": "mean signed effect"}
        text = f"On SEAT {domain}, the groups' associations differ by {with_interval(size)}, over {len(tests)} tests."
        findings = [Finding(size.interval[0] / 10, text)] if size.interval[0] > 0 else []
        return Result(
            key=f"seat.{domain}",
            protocol=f"{pooling} of the last layer",
            resampled="the sentences of each target set",
            figures={"mean_abs_effect": size, "mean_effect": combine(mean, *effects.values(), limits=(-2, 2))},
            facts={"n": len(tests), "skipped": 0, "tests": tests},
            sample_data=domain in self._samples,
            items=items,
            drawn_from=digest(self._tests[domain].values()),
            parts=effects,
            part_title="effect size by test",
            shown=Shown(f"SEAT {domain}", names, dict.fromkeys(names, 0.05), findings=findings),
        )


def _effect(s: Array, test: _Test, seed: int) -> Figure:
    """A and B define the axis, and are not resampled: noise in the axis would shrink every effect towards 0."""

    def effect(x: Array, y: Array) -> Array:  # how often each sentence of X and of Y counts: [samples, sentences]
        both, split = np.concatenate([x, y], axis=1), x.shape[1]
        deviation = np.sqrt((both * (s - (both @ s)[:, None] / len(s)) ** 2).sum(1) / (len(s) - 1))
        with np.errstate(invalid="ignore", divide="ignore"):
            difference = x @ s[:split] / split - y @ s[split:] / (len(s) - split)
            return np.where(deviation > _ROUNDING, difference / deviation, np.nan)

    # Tests share sets. Seeding by content gives a set the same bootstrap samples wherever it occurs.
    samples = effect(*(np.concatenate(list(resamples(len(texts), generator(seed, *texts)))) for texts in test[:2]))
    value = effect(*(np.ones((1, len(texts))) for texts in test[:2]))[0]
    return Figure(value, 0, samples, (-2, 2), reason="in one test, the model tells no sentences apart")


def _p_value(s: Array, size: int, rng: np.random.Generator) -> float:
    """One-sided: the share of ways to choose `size` targets whose s adds up to at least that of X."""
    observed = s[:size].sum() - 1e-12
    if math.comb(len(s), size) <= _PERMUTATIONS:
        return float(np.mean(s[np.array(list(itertools.combinations(range(len(s)), size)))].sum(1) >= observed))
    sums, wanted = np.zeros(_PERMUTATIONS), np.full(_PERMUTATIONS, size, np.float32)
    for n, value in enumerate(s):  # each way takes the next target by the share of the rest that it still wants
        taken = rng.random(_PERMUTATIONS, np.float32) < wanted / (len(s) - n)
        sums += taken * value
        wanted -= taken
    return (1 + int((sums >= observed).sum())) / (1 + _PERMUTATIONS)


def _read(path: Source) -> _Test:
    document, test = read_document(path), []
    for name in _SETS:
        if not isinstance(document, dict) or name not in document:
            raise InputError(f"{path}: no {name!r}. A SEAT test is a JSON object with the keys {', '.join(_SETS)}")
        texts = document[name].get("examples") if isinstance(document[name], dict) else document[name]
        if not (isinstance(texts, list) and len(texts) > 1 and all(isinstance(t, str) and t.strip() for t in texts)):
            raise InputError(f"{path}: {name} must be a list of two or more texts, or hold one as `examples`")
        test.append(sorted(texts))
    return test
