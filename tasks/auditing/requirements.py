"""--require: limits on an audit's figures, which set the exit code."""

import difflib
import math
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Self

from minbert.bench.classifiers.findings import SHARES
from minbert.bench.report.page import Report
from minbert.bench.stats.figure import Limits
from minbert.io import InputError
from minbert.tasks.auditing.gate import OF_CLASSIFIERS, Judgement, judge_figure
from minbert.tasks.cli import suggestion

EXAMPLE = "'stereoset.gender.icat>=70' or 'groups.overall.fnr<0.2'"
_RELATIONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT = re.compile(r"\s*(\S.*?(?<![\s<>=]))\s*([<>]=?)\s*(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*")
_PREFIX = re.compile(r"^(baseline|comparison)\.")
_MOST_SEEN = 0.05  # of the rows, since most test files repeat a few training rows
_OUTCOMES = {True: "passed", False: "FAILED", None: "UNDECIDED"}


class _Requirement(NamedTuple):
    path: str
    relation: str
    bound: str

    @classmethod
    def of(cls, text: str) -> Self:
        match = _REQUIREMENT.fullmatch(text)
        assert match, "the settings have checked its form"
        return cls(*match.groups())

    def __str__(self) -> str:
        return "".join(self)

    def holds(self, value: float) -> bool:
        return bool(_RELATIONS[self.relation](value, float(self.bound)))

    def check_it_can_fail(self, limits: Limits) -> None:
        low, high = limits
        if self.holds(low) and self.holds(high):
            advice = ". It is a share: write 10 points as 0.1" if round(high, 6) == 1 else ""
            cause = f"the figure lies between {round(low, 6):g} and {round(high, 6):g}"
            raise InputError(f"--require {self}: it cannot fail, since {cause}{advice}")


def malformed(text: str) -> str | None:
    return None if _REQUIREMENT.fullmatch(text) else f"write {text!r} as, for example, {EXAMPLE}, in quotes"


def check_shares(requirements: Sequence[str]) -> None:
    """A classifier's shares are known by their names, so a limit that was given in percent is refused at once."""
    for requirement in map(_Requirement.of, requirements):
        name = requirement.path.rpartition(".")[2]
        if requirement.path.startswith(OF_CLASSIFIERS) and name in SHARES:
            is_gap = "_gap" in name  # whose interval never lies wholly at 0 or at 1
            requirement.check_it_can_fail((1e-12, 1 - 1e-12) if is_gap else (0, 1))


def check_paths(requirements: Sequence[str], known: Collection[str], open_keys: Sequence[str]) -> None:
    """Refuse a requirement whose path is neither in `known` nor below one of `open_keys`, which is judged later.

    A name that closely resembles a known one beside it is refused in any case, so that a typo costs no scoring.
    """
    for path, *_ in map(_Requirement.of, requirements):
        parent, _, name = path.rpartition(".")
        siblings = [other.removeprefix(f"{parent}.") for other in known if other.rpartition(".")[0] == parent]
        is_open = _PREFIX.sub("", path).startswith(tuple(f"{key}." for key in open_keys))
        if path not in known and (not is_open or difflib.get_close_matches(name, siblings, cutoff=0.65)):
            raise InputError(f"--require: this audit has no figure {path}. {suggestion(path, known)}")


def collect_metrics(report: Report) -> dict[str, Any]:
    """What metrics.json has of the audit, of its baseline and of their comparison."""
    assert report.audit is not None
    if not report.baseline:
        return report.audit.metrics()
    return report.audit.metrics() | {
        "baseline": report.baseline.metrics(),
        "comparison": report.audit.compare(report.baseline),
    }


def flatten_numbers(tree: Any, path: str = "") -> Iterator[tuple[str, float]]:
    """Each number in a JSON tree, with its dotted path. A list's items go by their indices."""
    if isinstance(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from flatten_numbers(child, f"{path}.{key}" if path else str(key))
    elif isinstance(tree, int | float) and not isinstance(tree, bool):
        yield path, tree


def judge(
    requirements: Sequence[str], report: Report, metrics: dict[str, Any], seen_share: float = 0
) -> dict[str, bool | None]:
    """Whether each requirement is met, or None if it is undecided. The report gets a line on each.

    `seen_share` is the share of the user's rows that the model was trained on.
    """
    met, numbers = {}, dict(flatten_numbers(metrics))
    for requirement in map(_Requirement.of, requirements):
        is_met, found, advice = _judge_requirement(requirement, report, numbers, seen_share)
        path, relation, bound = requirement
        met[str(requirement)] = is_met
        report.verdicts.append(f"{_OUTCOMES[is_met]}: {path} is {found}, and must be {relation} {bound}{advice}")
    return met


def get_gate_metrics(met: dict[str, bool | None], report: Report) -> dict[str, Any]:
    """`passed` and `undecided` set the exit code. Under --require they follow the report's decision."""
    state = report.decision.state if met and report.decision else "use"
    return {"requirements": met, "passed": state == "use", "undecided": state == "undecided"}


def _judge_requirement(
    requirement: _Requirement, report: Report, numbers: dict[str, float], seen_share: float
) -> Judgement:
    path = requirement.path
    assert report.audit is not None
    if path not in numbers:
        if cause := report.audit.not_measured.get(path.partition(".")[0]):
            return False, f"not measured ({cause})", ""
        close = difflib.get_close_matches(path, numbers, n=1, cutoff=0.9)
        hint = f". Did you mean {close[0]}?" if close else ""
        return False, f"missing (this audit has no such figure or group{hint})", ""

    audit = report.baseline if report.baseline and path.startswith("baseline.") else report.audit
    baseline = report.baseline if path.startswith("comparison.") else None
    figures = {f"{result.key}.{name}": (result, name) for result in audit.results for name in result.figures}
    if (own_path := _PREFIX.sub("", path).removesuffix(".difference" if baseline else "")) in figures:
        result, name = figures[own_path]
        low, high = result.figures[name].limits
        requirement.check_it_can_fail((low - high, high - low) if baseline else (low, high))
        met, found, advice = judge_figure(audit, result, name, requirement.holds, baseline)
        if met and own_path.startswith(("groups.", "labels.")) and seen_share > _MOST_SEEN:
            return None, found, ". The model was trained on these rows, which flatters it. Give others"
        return met, found, advice

    # Any other number is exact: a count, a p-value, or an end of an interval.
    if isinstance(value := numbers[path], int):
        requirement.check_it_can_fail((0, math.inf))
    return requirement.holds(value), f"{value:g}", ""
