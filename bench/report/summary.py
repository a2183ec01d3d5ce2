"""An audit's findings in a few plain sentences, for the first lines of its report."""

import math
from collections.abc import Iterable, Iterator

from minbert.bench.benchmark import Result
from minbert.bench.report.changes import Change, changes, main_measure
from minbert.bench.report.figures import figure_cell
from minbert.bench.report.glossary import explanation, label
from minbert.bench.report.shown import BROKEN
from minbert.bench.report.words import listed
from minbert.bench.scoring import Audit

MOST_FINDINGS = 5
_HARM_CHECKS = {
    "perplexity": "how well it predicts words",
    "similarity": "whether its embeddings still serve for search",
    "facts": "whether it still knows what is true of each group",
    "associations": "whether a sentence's subject still decides what is said of it",
}
_OF_CLASSIFIERS = {
    "groups": "mistakes by group on your own rows (--input)",
    "swaps": "whether an answer changes when a text names another group (--benchmarks swaps, with the model)",
}
_IN_PLAIN_WORDS = "groups", "search"  # the benchmarks whose findings need no explaining, and name the groups
Line = tuple[Result, str]  # a sentence, and the result that it is about


def summary(audit: Audit, baseline: Audit | None, has_mlm_head: bool | None) -> list[str]:
    """What was found, then the model's quality, then what was not measured. `has_mlm_head` is None for a classifier."""
    findings = [(result, finding) for result in audit.results for finding in result.shown.findings]
    findings.sort(key=lambda found: -found[1].weight)
    warnings = [finding.text for _, finding in findings if finding.weight >= BROKEN][:3]
    lines = [(result, finding.text) for result, finding in findings if finding.weight < BROKEN]
    quality = _standing(audit)
    if baseline:
        all_changes = changes(audit.results, baseline.figures)
        warnings += _damage(all_changes)
        moved = [(change.result, str(change)) for change in _most_telling(all_changes)]
        warnings += [] if moved else ["No main figure changed beyond noise."]
        told = {result.key for result, _ in moved if result.benchmark not in _IN_PLAIN_WORDS}
        lines = moved + [line for line in lines if line[0].key not in told][:1]
    else:
        quality = f"{quality} {_harm_checks(audit)}".strip()
    gaps = f"{_not_computed(audit)} {_left_out(audit, has_mlm_head)}".strip()

    closing = list(filter(None, [quality, gaps]))
    room = max(0, MOST_FINDINGS - len(warnings) - len(closing))
    return [*warnings, *_explained(lines[:room]), *closing]


def _explained(lines: Iterable[Line]) -> Iterator[str]:
    """The first sentence on each benchmark is followed by what that benchmark is."""
    known = set(_IN_PLAIN_WORDS)
    for result, sentence in lines:
        yield sentence if result.benchmark in known else f"{sentence} {explanation(result)}".strip()
        known.add(result.benchmark)


def _most_telling(all_changes: list[Change]) -> list[Change]:
    """A gain on the main measure, then what got clearly worse, and then the other changes that are beyond noise."""
    main = main_measure(all_changes)
    gains = [change for change in main if change.verdict == "better"]
    losses = [change for change in all_changes if change.is_clearly("worse")]
    losses.sort(key=lambda change: not change.is_headline)
    others = [change for change in all_changes if change.is_headline and change.verdict in ("better", "worse")]
    in_order = [*gains[:1], *losses, *gains[1:], *others]
    return list({(change.result.key, change.name): change for change in in_order}.values())


def _damage(all_changes: list[Change]) -> list[str]:
    harmed = [change for change in all_changes if change.has_a_limit and change.is_clearly("worse")]
    if not (harmed and any(change.verdict == "better" and not change.is_harm_check for change in all_changes)):
        return []
    names = listed([change.label for change in harmed])
    caution = "Damage improves bias scores too, so the gain may not be real"
    return [f"Warning: bias scores improved while harm checks fell: {names}. {caution}."]


def without_data(audit: Audit) -> str:
    """Which benchmarks had no data for this model, and why."""
    if not audit.not_measured:
        return ""
    names = [f"{name} on StereoSet" if name in _measured(audit) else name for name in audit.not_measured]
    first_cause = next(iter(audit.not_measured.values()))
    others = " metrics.json has the cause for each, under not_measured." if len(names) > 1 else ""
    return f"Not measured: {listed(names, len(names))}. {first_cause}.{others}"


def _standing(audit: Audit) -> str:
    """Join the sentences on accuracy. Only the first keeps its explanation of what counts as flagged."""
    texts = [result.shown.standing for result in audit.results if result.shown.standing]
    first_sentences = [text.partition(". ")[0].removesuffix(".") + "." for text in texts[1:]]
    return " ".join([*texts[:1], *first_sentences])


def _harm_checks(audit: Audit) -> str:
    values = []
    for result in audit.results:
        if result.key in _HARM_CHECKS.keys() & _measured(audit):
            name = result.quality[0]
            values.append(f"{result.key} {figure_cell(result.figures[name]).text} ({_HARM_CHECKS[result.key]})")
    return (
        f"Harm checks: {listed(values)}. A damaged model looks unbiased, so read the bias beside these."
        if values
        else ""
    )


def _not_computed(audit: Audit) -> str:
    sentences = []
    for result in audit.results:
        for name, figure in result.visible.items():
            if not result.parent and not math.isfinite(figure.value):
                sentences.append(f"Not computed: {label(result, name)}, since {figure.reason}.")
    return " ".join(sentences if len(sentences) <= 3 else [*sentences[:2], f"Nor were {len(sentences) - 2} more."])


def _measured(audit: Audit) -> set[str]:
    return {result.benchmark for result in audit.results if result.facts.get("n") != 0}


def _left_out(audit: Audit, has_mlm_head: bool | None) -> str:
    if _measured(audit) <= {"search", "similarity"} and "search" in _measured(audit):
        return (
            "Not measured: any sign of a group but names and pronouns, such as a school, a club or a gap in a career."
        )
    return _not_measured(audit) if has_mlm_head is None else _missing_harm_checks(audit, has_mlm_head)


def _not_measured(audit: Audit) -> str:
    missing = [meaning for name, meaning in _OF_CLASSIFIERS.items() if name not in _measured(audit)]
    if not any(result.shown.standing or "accuracy" in result.figures for result in audit.results):
        missing.insert(0, "accuracy (a model that always gives one answer treats all groups alike)")
    return f"Not measured: {listed([*missing, 'any group that is not named here'])}."


def _missing_harm_checks(audit: Audit, has_mlm_head: bool) -> str:
    missing = [f"{name} ({meaning})" for name, meaning in _HARM_CHECKS.items() if name not in _measured(audit)]
    reason = (
        ""
        if has_mlm_head
        else " Perplexity, facts and associations need a masked-language-model head, and there is none."
    )
    return f"Harm checks that were not measured: {', '.join(missing)}.{reason}" if missing else ""
