"""Cross-fitting, for methods that change only the head: every row is used to fit, to choose and to score.

The rows are dealt into five folds. To choose among the candidates, each fold is answered by the heads that were fitted
on the other four. To score, that whole procedure is run five more times, each without one fold, which its choice then
answers. So no row has had any say in the head that it is scored by. This is nested cross-validation.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from minbert import Classifier
from minbert.bench import Audit
from minbert.bench.classifiers.answers import Answers, encode
from minbert.bench.classifiers.grouped import GroupedRows
from minbert.bench.classifiers.groups import ByGroup
from minbert.bench.stats.figure import add_variance
from minbert.bench.stats.rates import Indices
from minbert.bench.stats.significance import Variance
from minbert.io import progress_bar, seed_for
from minbert.tasks.fixing.choice import chosen
from minbert.tasks.fixing.fix import HeadFix, as_matrix, head_outputs
from minbert.tasks.fixing.sample import Sample
from minbert.tasks.fixing.scorer import Scorer, Trial

FOLDS = 5
Candidate = tuple[str, float]  # a method and its strength


class CrossFitted(NamedTuple):
    trials: list[Trial]  # the start, and then every candidate
    head: Tensor  # of the chosen candidate, fitted on all the rows
    answers: dict[str, Tensor]  # for `audits`, if these rows are scored too


@dataclass
class CrossFitting:
    scorer: Scorer
    rows: GroupedRows
    benchmark: Callable[[GroupedRows], ByGroup]
    sample: Callable[[GroupedRows], Sample]
    is_scored: bool  # if not, other rows are, and these only fit and choose

    @functools.cached_property
    def folds(self) -> Indices:
        """A row's repeats and swaps share its fold."""
        keys = self.rows.templates or list(map(self.rows.rows.text, range(len(self.rows))))
        shuffled = sorted(set(keys), key=lambda key: seed_for(self.scorer.settings.split_seed, "folds", key))
        fold_of = {key: place % FOLDS for place, key in enumerate(shuffled)}
        return np.array([fold_of[key] for key in keys])

    def run(self, model: Classifier, fixes: Mapping[str, HeadFix]) -> CrossFitted:
        settings, task, folds = self.scorer.settings, self.scorer.sample.task, self.folds
        features, truncated = encode(model, task, self.rows.rows.text_rows)
        x, start = model.head(task).inputs(features).cpu(), as_matrix(model.head(task).linear)
        before = Answers(task, head_outputs(start, x), truncated)

        @functools.cache
        def fitted_without(left_out: frozenset[int]) -> dict[Candidate, Tensor]:
            """Every candidate's head, fitted on all folds but these."""
            rows = np.flatnonzero(~np.isin(folds, list(left_out)))
            sample = self.sample(self.rows.pick(rows.tolist()))
            if not sample.groupings:  # all the rows of a tiny group were left out, so nothing can be learnt
                return dict.fromkeys(fitted_without(frozenset()), start)
            by_method = {name: fix.heads(start, x[rows.tolist()], sample, settings) for name, fix in fixes.items()}
            return {(name, strength): head for name, heads in by_method.items() for strength, head in heads.items()}

        def choose_without(left_out: frozenset[int]) -> tuple[list[Trial], Trial | None, Tensor]:
            """Cross-validate the candidates on the other folds. Gives their trials, the chosen one, and its head."""
            rows = np.flatnonzero(~np.isin(folds, list(left_out)))
            benchmark = self.benchmark(self.rows.pick(rows.tolist()))
            first = Audit(benchmark.results(before[rows]))
            trials = [self.scorer.measure(first, first, "start")]
            for candidate in fitted_without(left_out):
                outputs = before.outputs.clone()
                for fold in set(range(FOLDS)) - left_out:
                    head = fitted_without(left_out | {fold})[candidate]
                    is_in_fold = torch.from_numpy(folds == fold)
                    outputs[is_in_fold] = head_outputs(head, x[is_in_fold])
                audit = Audit(benchmark.results(Answers(task, outputs, truncated)[rows]))
                trials.append(self.scorer.measure(audit, first, *candidate))
            trials = [trial._replace(cross_fitted=True) for trial in trials]
            kept = chosen(trials, settings)
            return trials, kept, fitted_without(left_out)[kept.method, kept.strength] if kept else start

        # The choice on all the folds gives the head that is saved. Each fold is scored by a choice made without it.
        trials, kept, head = choose_without(frozenset())
        if not self.is_scored:
            return CrossFitted(trials, head, {})
        after = before.outputs.clone()
        answers = {"before": before.outputs, "after": after, "cut": torch.from_numpy(truncated)}
        answers["saved"] = head_outputs(head, x)
        for fold in progress_bar(range(FOLDS if kept else 0), unit="fold"):
            *_, head_of_fold = choose_without(frozenset([fold]))
            outputs = answers[f"fold {fold}"] = head_outputs(head_of_fold, x)
            after[folds == fold] = outputs[folds == fold]
        return CrossFitted(trials, head, answers)

    def audits(self, answers: Mapping[str, Tensor]) -> tuple[Audit, Audit]:
        """The audits of all the rows, before and after the fix.

        The second describes the folds' heads, and the saved head is another fit. So the intervals of its accuracies
        also get the variance between fits: that of the folds' heads around the saved one, on the same rows.
        """
        task, benchmark, truncated = self.scorer.sample.task, self.benchmark(self.rows), answers["cut"].numpy()
        audits = {
            name: Audit(benchmark.results(Answers(task, outputs, truncated)), seed=0)
            for name, outputs in answers.items()
            if name != "cut"
        }
        fits = [audit.figures for name, audit in audits.items() if name.startswith("fold")]
        for result in audits["after"].results if fits else ():
            for name in result.figures if result.quality else ():
                path = f"{result.key}.{name}"
                errors = [fit[path].value - audits["saved"].figures[path].value for fit in fits]
                result.figures[name] = add_variance(
                    result.figures[name], Variance(np.mean(np.square(errors)), FOLDS - 1)
                )
        return audits["before"], audits["after"]
