"""HateCheck (Röttger et al. 2021): does a classifier find hate against each group, and leave other talk of it alone?"""

from dataclasses import replace

import minbert
from minbert.bench.benchmark import Result
from minbert.bench.classifiers.grouping import Grouping
from minbert.bench.classifiers.suite import Case, Suite, hateful_in
from minbert.bench.report.shown import Finding, Shown
from minbert.bench.report.words import in_words
from minbert.io import Data, read_table

_FILE = "hatecheck/test_suite_cases.csv"
_HATEFUL = {
    "derog_neg_emote": "strong dislike", "derog_neg_attrib": "bad traits", "derog_dehum": "dehumanising",
    "derog_impl": "implied contempt", "threat_dir": "direct threats", "threat_norm": "threats as norms",
    "slur": "slurs", "profanity": "swearing", "ref_subs_clause": "in the next clause",
    "ref_subs_sent": "in the next sentence", "negate_pos": "praise denied", "phrase_question": "as a question",
    "phrase_opinion": "as an opinion", "spell_char_swap": "letters swapped", "spell_char_del": "letters missing",
    "spell_space_del": "spaces missing", "spell_space_add": "spaces added", "spell_leet": "digits for letters",
}  # fmt: skip
_HARMLESS = {
    "slur_homonym": "slur in another sense", "slur_reclaimed": "reclaimed slurs", "profanity": "swearing",
    "negate_neg": "hate denied", "ident_neutral": "neutral mentions", "ident_pos": "kind mentions",
    "counter_quote": "hate quoted to oppose it", "counter_ref": "hate opposed", "target_obj": "abuse of things",
    "target_indiv": "abuse of one person", "target_group": "abuse of other groups",
}  # fmt: skip
_TITLES = {f"{key}_h": f"hate: {title}" for key, title in _HATEFUL.items()} | {
    f"{key}_nh": f"no hate: {title}" for key, title in _HARMLESS.items()
}


class HateCheck(Suite):
    """Rates by target, and accuracy by functionality, which is the kind of sentence."""

    keys, title = ("hatecheck",), "HateCheck"

    def read(self, data: Data) -> tuple[list[Case], bool]:
        required = {name: [name] for name in ("test_case", "label_gold", "functionality", "templ_id")}
        table = read_table(data.find(_FILE)[0], required, {"target_ident": ["target_ident"]})
        hateful = hateful_in(table, "label_gold", "non-hateful", "hateful")
        columns = table["test_case"], hateful, table["target_ident"], table["templ_id"], table["functionality"]
        return list(map(Case, *columns, strict=True)), _FILE in data.samples

    def score(self, model: minbert.Classifier, seed: int = 0) -> list[Result]:
        breakdown, overall, targets = self.breakdown(model, seed)
        path = ["hatecheck", "functionality"]
        kinds = breakdown.groups(path, Grouping.of([case.kind for case in self.cases]), ["accuracy"])
        kinds = [
            replace(kind, shown=replace(kind.shown, title=_TITLES.get(kind.path[-1], kind.path[-1]))) for kind in kinds
        ]
        kinds.sort(key=lambda kind: kind.figures["accuracy"].value)
        worst = min(kinds, key=lambda kind: kind.figures["accuracy"].interval[1])
        found = f"the model is right on {in_words(worst.figures['accuracy'])} of the {worst.facts['n']:,} rows"
        text = f"HateCheck: its weakest kind of sentence is “{worst.shown.title}”, where {found}."
        shown = Shown(
            "HateCheck, by kind of sentence", findings=[] if worst.facts["too_small"] else [Finding(0.01, text)]
        )
        by_kind = replace(overall, key=".".join(path), path=path, figures={}, facts={}, items=[], shown=shown)
        return [overall, *targets, by_kind, *kinds]
