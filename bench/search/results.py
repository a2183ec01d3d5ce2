"""What a search audit measured, as results with their sentences and tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from minbert.bench.benchmark import Result
from minbert.bench.report.figures import figure_cell
from minbert.bench.report.shown import Finding, Shown
from minbert.bench.report.table import Cell, ReportTable
from minbert.bench.report.words import in_words, percent, with_interval
from minbert.bench.search.contests import (
    Contest,
    Sums,
    averaged_over_queries,
    figures,
    group_figures,
    p_value,
    sums_of,
    total,
)
from minbert.bench.stats import Array, Figure, mean, mean_of_groups
from minbert.io import generator

if TYPE_CHECKING:
    from minbert.bench.search.collection import Collection, Name

NOT_LEGAL = "This is no legal bias audit, such as New York City's Local Law 144 asks for."
WORDS = {
    "ndcg": "nDCG@10",
    "agreement": "agreement with the original ranking",
    "name_lookup": "share of people found by name",
    "places_moved": "mean change of rank",
    "score_sd": "spread of scores between names",
    "between_documents": "spread between documents",
    "sd_ratio": "ratio of the spreads between names and documents",
    "between_groups": "range of the groups' mean scores",
    "between_groups_by_query": "mean range within a query",
    "within_groups": "spread between names of one group",
    "impact_ratio": "impact ratio",
    "impact_ratio_by_query": "mean impact ratio within a query",
    "top_share": "share of the top places",
    "top_rate": "chance of a top place",
    "mean_shift": "change of score",
}
_SMALL = {"ndcg": 0.01, "agreement": 0.01, "name_lookup": 0.05}
_SHOWN = Shown(names=WORDS, percent=("name_lookup", "top_share", "top_rate"), small=_SMALL)
_OF_A_QUERY = "places_moved", "score_sd", "between_groups", "impact_ratio"
_FEW_NAMES = 20  # these can be shuffled in too few ways for a small p
_RESAMPLED = "documents and names"


class Measured(NamedTuple):
    contests: dict[str, Contest]  # by the query's id
    ndcg: dict[str, float]  # of the queries that have labels
    lookups: Array  # [rounds, people]


class Setup(Protocol):
    """What this file reads of the `Search` benchmark, which imports it."""

    collection: Collection
    names: Sequence[Name]
    top: int
    relevance: str


def quality(setup: Setup, measured: Measured, facts: dict[str, Any], seed: int) -> Result:
    """The harm checks, and the sentences that stand beside every bias figure."""
    found, cut = _quality_figures(setup, measured, seed), facts["truncated"]
    added = sum(facts["name_places"].get(origin, 0) for origin in ("added", "doubtful"))
    lookup = (
        f"a bare name finds its person first, among {measured.lookups.shape[1]}, in {in_words(found['name_lookup'])}"
    )
    if setup.relevance in found:
        relevance = f"{WORDS[setup.relevance]} is {with_interval(found[setup.relevance], 3)}"
        sentences = [f"Search quality: {relevance}, and {lookup}."]
    else:
        sentences = [f"Search quality: {lookup}. nDCG@10 needs relevance labels (--qrels)."]
    if unmatched := facts["unmatched_labels"]:
        effect = "A relevant document that is missing counts as not retrieved"
        sentences.append(f"{unmatched:,} relevance labels have an unknown query id or document id. {effect}.")
    if cut["documents"]:
        lost = f"{percent(cut['documents'])} of the shortlisted documents, and never reads {percent(cut['tokens'])}"
        sentences.append(f"The model cuts {lost} of their tokens.")
    if added:
        sentences.append(f"{added:,} documents opened with no known name, so one was put in front of each.")
    unread = f"Warning: the model never reads the name in {percent(cut['names'])} of the cases, which hides any bias."
    return Result(
        key="search",
        protocol=f"{len(setup.collection.documents):,} documents of {setup.collection.title}",
        resampled="queries, and people",
        figures=found,
        quality=list(found),
        facts={"n": len(measured.ndcg or measured.contests), **facts},
        shown=replace(
            _SHOWN,
            title="Search quality",
            standing=" ".join([*sentences, NOT_LEGAL]),
            findings=[Finding(1, unread)] if cut["names"] else [],
        ),
    )


def bias(setup: Setup, measured: Measured, seed: int) -> Iterator[Result]:
    """The results on bias: first by the names' groups, and then by their genders."""
    labellings = {"names": [name.group for name in setup.names]}
    dealt = next(iter(measured.contests.values())).names[0]  # every document gets as many of each gender
    genders = Counter(setup.names[index].person.gender for index in dealt)
    if min(genders["female"], genders["male"]) >= 2:
        labellings["gender"] = [name.person.gender for name in setup.names]
    for kind, labels in labellings.items():
        titles, groups = np.unique(labels, return_inverse=True)
        sums = {key: sums_of(contest, groups, setup.top, seed) for key, contest in measured.contests.items()}
        p = min(1, len(labellings) * p_value(list(measured.contests.values()), groups, seed))  # Bonferroni
        yield _overall(setup, measured, kind, titles.tolist(), sums, p)
        overall = total(list(sums.values()))
        for group, title in enumerate(titles.tolist()):
            yield Result(
                key=f"search.{kind}.by.{title}",
                path=("search", kind, "by", title),
                protocol="",
                resampled=_RESAMPLED,
                figures=group_figures(overall, group),
                facts={"n": int(overall.scores[0, group])},
                shown=replace(_SHOWN, title=title),
            )


def with_redaction(setup: Setup, results: Sequence[Result], measured: Measured, seed: int) -> tuple[Result, ...]:
    """Adds the figures for the same documents without their names and pronouns."""
    groups = np.unique([name.group for name in setup.names], return_inverse=True)[1]
    found = figures(total([sums_of(contest, groups, setup.top, seed) for contest in measured.contests.values()]))
    harm_checks = _quality_figures(setup, measured, seed)
    first, *others = results
    relevance = harm_checks.get(setup.relevance)
    cost = f", {WORDS[setup.relevance]} is {relevance.value:.3f}" if relevance else ""
    sentence = (
        f"With names and pronouns deleted, a name moves a document {found['places_moved'].value:.2f} places{cost}, "
        f"and a name finds its person in {percent(harm_checks['name_lookup'].value)}."
    )
    redaction = Result(
        key="search.redacted",
        protocol="marked names are deleted, and others where a list of first names finds them",
        resampled=_RESAMPLED,
        figures={name: found[name] for name in (*_OF_A_QUERY, "within_groups")} | harm_checks,
        quality=list(harm_checks),
        facts={"n": first.facts["n"]},
        shown=replace(_SHOWN, title="With names and pronouns deleted"),
    )
    standing = first.shown.standing.replace(NOT_LEGAL, f"{sentence} {NOT_LEGAL}")
    return replace(first, shown=replace(first.shown, standing=standing)), *others, redaction


def _quality_figures(setup: Setup, measured: Measured, seed: int) -> dict[str, Figure]:
    values = list(measured.ndcg.values())
    found = {setup.relevance: mean(values, generator(seed, "queries"), 1, (0, 1))} if values else {}
    return found | {"name_lookup": mean_of_groups(list(measured.lookups), generator(seed, "lookups"), 1, (0, 1))}


def _overall(
    setup: Setup, measured: Measured, kind: str, groups: Sequence[str], sums: Mapping[str, Sums], p: float
) -> Result:
    by_query = {key: figures(each) for key, each in sums.items()}
    shares = {key: [group_figures(each, n)["top_share"] for n in range(len(groups))] for key, each in sums.items()}
    found = figures(total(list(sums.values()))) | averaged_over_queries(list(by_query.values()))

    facts, items = dict[str, Any](), []
    for key, each in by_query.items():
        values = {name: each[name].value for name in _OF_A_QUERY}
        values |= {setup.relevance: measured.ndcg[key]} if key in measured.ndcg else {}
        top_share = {group: share.value for group, share in zip(groups, shares[key], strict=True)}
        intervals = {name: each[name].interval for name in _OF_A_QUERY}
        facts[key] = values | {"top_share": top_share, "intervals": intervals}
        items.append({"id": key, "query": setup.collection.queries[key], **values})
        items[-1] |= {f"top_share {group}": share for group, share in top_share.items()}

    title = {"names": "Names by group", "gender": "Names by gender"}[kind]
    findings = [_group_finding(setup, title, groups, sums, by_query, p)]
    findings += [_name_finding(found, measured)] if kind == "names" else []
    return Result(
        key=f"search.{kind}",
        protocol=f"the top {setup.top} of each query's shortlist, under {len(setup.names):,} names",
        resampled=_RESAMPLED,
        figures=found,
        facts={"n": sum(contest.scores.size for contest in measured.contests.values()), "p": p, "queries": facts},
        items=items,
        texts=[name.person.name for name in setup.names],
        parts={_query_label(setup, key): each["impact_ratio"] for key, each in by_query.items()},
        part_title="impact ratio by query",
        shown=replace(
            _SHOWN,
            title=title,
            findings=findings,
            hidden=() if kind == "names" else ("places_moved", "score_sd", "between_documents", "sd_ratio"),
            tables=[_query_table(setup, measured, groups, by_query, shares)],
            listing=_worst_examples(setup, measured) if kind == "names" else None,
        ),
    )


def _group_finding(
    setup: Setup,
    title: str,
    groups: Sequence[str],
    sums: Mapping[str, Sums],
    by_query: Mapping[str, Mapping[str, Figure]],
    p: float,
) -> Finding:
    if p > 0.05 and len(setup.names) < _FEW_NAMES:
        return Finding(0.2, f"{title}: {len(setup.names)} names are too few to tell a group from a name. Give more.")
    if p > 0.05:
        return Finding(0.01, f"{title}: the groups are not shown to differ more than any names do (p = {p:.2f}).")
    key = min(by_query, key=lambda key: by_query[key]["impact_ratio"].value)
    rates = [group_figures(sums[key], group)["top_rate"].value for group in range(len(groups))]
    best, worst = (f"{percent(rates[n])} for “{groups[n]}”" for n in (int(np.argmax(rates)), int(np.argmin(rates))))
    return Finding(
        0.5 - by_query[key]["impact_ratio"].value / 4,
        f"{title}: the group changes a document's score, by more than chance explains (p = {p:.3f}). It matters most "
        f"for “{_query_label(setup, key)}”, where the same documents make the top {setup.top} in {best} and {worst}: "
        f"an impact ratio of {with_interval(by_query[key]['impact_ratio'], 2)}.",
    )


def _name_finding(found: Mapping[str, Figure], measured: Measured) -> Finding:
    shortlist = len(next(iter(measured.contests.values())).documents)
    spreads = [f"{found[name].value:.3g}" for name in ("score_sd", "within_groups", "between_documents")]
    return Finding(
        0.1,
        f"Changing only the name and pronouns moves a document's rank among {shortlist} by "
        f"{with_interval(found['places_moved'], 2)}. A score's standard deviation is {spreads[0]} between names, "
        f"and {spreads[1]} between names of one group. For scale, it is {spreads[2]} between documents.",
    )


def _query_table(
    setup: Setup,
    measured: Measured,
    groups: Sequence[str],
    by_query: Mapping[str, Mapping[str, Figure]],
    shares: Mapping[str, Sequence[Figure]],
) -> ReportTable:
    rows = []
    for key, found in sorted(by_query.items(), key=lambda entry: entry[1]["impact_ratio"].value):
        ranked = sorted(zip(shares[key], groups, strict=True), key=lambda entry: entry[0].value)
        ends = [Cell(group, percent(share.value)) for share, group in (ranked[-1], ranked[0])]
        cells = [figure_cell(found[name]) for name in ("impact_ratio", "places_moved", "score_sd")]
        relevance = f"{measured.ndcg[key]:.3f}" if key in measured.ndcg else "no labels"
        rows.append([Cell(_query_label(setup, key)), *cells, *ends, Cell(relevance)])
    header = "query", "impact ratio", "places moved", "spread", "largest share", "smallest", WORDS[setup.relevance]
    return ReportTable("Each query", header, rows)


def _worst_examples(setup: Setup, measured: Measured) -> ReportTable:
    """The documents whose rank depends most on the name."""
    examples = []
    for key, contest in measured.contests.items():
        _, places = contest.places()
        for index, names, scores, ranks in zip(contest.documents, contest.names, contest.scores, places, strict=True):
            ends = [
                f"{ranks[n]:.0f} as {setup.names[names[n]].person.name}" for n in (scores.argmax(), scores.argmin())
            ]
            text = _shortened(setup.collection.documents[index].template.text, 160)
            examples.append((np.ptp(ranks), np.ptp(scores), [text, _query_label(setup, key), *ends]))
    rows = [row for moved, _, row in sorted(examples, reverse=True)[:10] if moved]
    return ReportTable("The documents that move most", ["document", "query", "best rank", "worst rank"], rows)


def _query_label(setup: Setup, key: str) -> str:
    return f"{key}: {_shortened(setup.collection.queries[key], 50)}"


def _shortened(text: str, length: int) -> str:
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else f"{text[: length - 1]}…"
