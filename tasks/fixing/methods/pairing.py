"""Train on, and pull each row's output towards that of its counterfactual (Garg et al. 2019, with Rizk's symmetric KL):

L = the task's loss  +  λ·symKL(f(x), f(swap(x)))

A row gives up to two pairs. In one, the words for its group are swapped. In the other, a part of it holds a first name,
and then another. Few rows have a name of their own, so one is put in.
"""

from dataclasses import dataclass

from minbert import Classifier, Swap
from minbert.bench.classifiers.answers import Row
from minbert.groups.people import Person, name_lists, part_with_a_slot
from minbert.groups.swap import Groups
from minbert.io import InputError, generator
from minbert.tasks.cli import option
from minbert.tasks.finetuning.batches import Fairness
from minbert.tasks.fixing.fix import Fix
from minbert.tasks.fixing.sample import has_word_of
from minbert.tasks.fixing.settings import GroupFixSettings


@dataclass(frozen=True, kw_only=True)
class PairingSettings(GroupFixSettings):
    fairness_weight: float = option(
        5.0, "of the fairness term; if left out, the method's own", positive=True, group="The fix"
    )


class Pairing(Fix):
    Settings = PairingSettings

    def check(self, model: Classifier, groups: Groups, settings: PairingSettings) -> None:
        if not (settings.swaps_names or any(has_word_of(self.sample.rows, swap) for swap in groups.values())):
            raise InputError(f"pairing has nothing to swap: no row to fit on has a word of {', '.join(groups)}")

    def apply(self, model: Classifier, groups: Groups, settings: PairingSettings) -> Classifier:
        # The names that an audit tests are kept out, so that it shows what carries over.
        lists = name_lists(without={*Swap.of("names").rows, *self.sample.held_words})
        names = lists["female"] + lists["male"] if settings.swaps_names else []

        def pairs_of(row: Row, seed: int) -> list[tuple[Row, Row]]:
            """A row's counterfactual pairs. They are drawn anew each time that the row comes round."""
            pairs = []
            if swaps := [swap for swap in groups.values() if has_word_of([row], swap)]:
                swap = swaps[generator(seed, "list").integers(len(swaps))]
                pairs.append((row, tuple(swap.drawn(text, generator(seed, "swap")) for text in row)))
            if names:
                templates = [part_with_a_slot(text, generator(seed, "slot")) for text in row]
                drawn = generator(seed, "names").choice(len(names), 2, replace=False)
                first, second = (Person(names[n]) for n in drawn)
                pairs.append((tuple(x.about(first) for x in templates), tuple(x.about(second) for x in templates)))
            return pairs

        model.model.encoder.set_dropout(0)  # or the term would measure dropout
        fairness = Fairness(self.sample.task, settings.fairness_weight, draw=pairs_of)
        return self.train(model, settings, fairness=fairness)
