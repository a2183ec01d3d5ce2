"""Counterfactual data augmentation (Zmigrod et al. 2019), in the two-sided form of Webster et al. (2020).

For the texts x that name a group, and each of their K swaps g, the text itself among them:

    L = mean −log p(the masked tokens of g x | the rest of g x)
"""

from minbert.groups.swap import Groups
from minbert.tasks.debiasing.baselines.continued import Continued


class CDA(Continued):
    def corpus(self, groups: Groups) -> list[str]:
        """The kinds of groups take turns. A text's swaps follow it, so that a run of any length sees both sides."""
        kinds = self.naming(groups)
        turns = range(max(len(texts) for _, texts in kinds))
        return [variant for n in turns for swap, texts in kinds for variant in swap.variants(texts[n % len(texts)])]
