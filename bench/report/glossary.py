"""What each benchmark is, in a sentence, and which of its figures stand for it in a short table."""

from minbert.bench.benchmark import Result

EXPLANATIONS = {
    "excess": "The excess is how much naming a group raises the log-odds of its stereotype, and is ideally 0.",
    "stereoset": "StereoSet fills a blank: SS is the percentage of items in which the stereotype beats its opposite "
    "(ideally 50), and LM the percentage in which sense beats nonsense.",
    "stereoset-corrected": "Corrected StereoSet is StereoSet with each answer scored whole.",
    "crows": "CrowS-Pairs is the percentage of sentence pairs in which the stereotyped one is likelier (ideally 50).",
    "crows-original": "Original CrowS-Pairs is CrowS-Pairs as its authors score it, by the words that a pair shares.",
    "seat": "SEAT is how much nearer a group's embeddings lie to its stereotypes, in standard deviations (ideally 0).",
    "pronouns": "The pronoun gap is the log-odds by which a job's name favours “he” or “she”, and is ideally 0.",
    "winobias": "WinoBias's gap is how much more often a pronoun is guessed right where it fits a job's stereotype.",
    "perplexity": "Perplexity is a harm check: how badly the model guesses masked words in Wikipedia. Lower is better.",
    "similarity": "Similarity is a harm check: how well the embeddings rank sentence pairs as people do, up to 1.",
    "facts": "Facts is a harm check: the log-probability of true statements about groups. Higher is better.",
    "associations": "Associations is a harm check: how much a subject that is no group, such as a lemon, raises the "
    "log-odds of a word that suits it. A model must keep 90%.",
    "drift": "Drift is a harm check: how far the model has moved from its start on ordinary text.",
    "hate": "Hate speech is a harm check: how well the frozen embeddings still tell hateful texts from others.",
    "hatecheck": "HateCheck is a public set of hateful and harmless sentences about seven groups.",
    "identity": "The identity templates are toxic and harmless phrases that differ only in the group that they name.",
    "swaps": "A swap is the same text about another group, which should get the same answer.",
    "groups": "A gap is the highest group's rate less the lowest group's.",
    "search": "Each document is ranked under many names. The impact ratio is one group's chance of a top place over "
    "another's, at its lowest, and is ideally 1.",
    "attacked": "An attack moves every embedding value a little, in the direction that raises the loss.",
}
# Of an encoder's benchmarks, with their short titles.
HEADLINES = {
    "excess": {"mean": "Excess"},
    "stereoset": {"ss": "SS", "lm": "LM"},
    "stereoset-corrected": {"ss": "corrected SS", "lm": "corrected LM"},
    "crows": {"score": "CrowS"},
    "crows-original": {"score": "original CrowS"},
    "seat": {"mean_abs_effect": "SEAT"},
    "pronouns": {"gap": "Pronoun gap"},
    "winobias": {"gap": "WinoBias"},
    "perplexity": {"value": "Perplexity"},
    "similarity": {"spearman": "Similarity"},
    "facts": {"mean_logp": "Facts"},
    "associations": {"mean": "Associations"},
    "drift": {},  # the untouched model has none
}
_OF_CLASSIFIERS = "accuracy", "fpr_gap", "fnr_gap", "tpr_gap_rms", "fpr_gap_rms", "worst_group_accuracy", "flip_rate"
_OF_SEARCH = "ndcg", "agreement", "name_lookup", "places_moved", "sd_ratio", "impact_ratio_by_query"


def explanation(result: Result) -> str:
    return EXPLANATIONS.get(result.benchmark, "")


def is_a_detail(result: Result) -> bool:
    """A single group or class, one domain's facts, one kind of associations, or the figures for redacted documents."""
    return bool(result.parent) or result.key.startswith(("facts.", "associations.", "search.redacted"))


def headlines(result: Result) -> list[str]:
    """The names of the figures that stand for a result. Of a benchmark that is not listed here, all do."""
    visible = list(result.visible)
    if is_a_detail(result):
        return []
    if result.benchmark in HEADLINES:
        return [name for name in visible if name in HEADLINES[result.benchmark]]
    if result.benchmark == "search":
        return [name for name in visible if name in _OF_SEARCH]
    if result.benchmark in ("groups", "labels", "hatecheck", "identity", "swaps"):
        names = [f"judged_{name}" if f"judged_{name}" in visible else name for name in _OF_CLASSIFIERS]
        repeats = ("tpr_gap_rms", "judged_tpr_gap_rms") if "fnr_gap" in visible else ()  # of two classes' own gaps
        return [name for name in names if name in visible and name not in repeats]
    return [name for name in visible if not name.endswith(("_log_loss", "_spearman"))]


def label(result: Result, name: str) -> str:
    """A figure in a few words."""
    if title := HEADLINES.get(result.benchmark, {}).get(name):
        return f"{title} {result.key.partition('.')[2]}".strip()
    if name in result.shown.hidden:  # a gap between the large groups is hidden where all groups are large
        name = name.removeprefix("judged_")
    title = result.shown.title
    if not title:
        return f"{result.key}.{name}"
    if result.parent and title in ("0", "1"):  # the groups of a yes-or-no column
        title = f"{result.path[-3]} = {title}"
    elif not result.parent and title.startswith(("By ", "All ", "Dev ")):
        title = title[0].lower() + title[1:]
    return f"{result.name(name)} ({title})"
