"""Stronger dropout (Webster et al. 2020), against learning chance associations. It looks at no groups.

L = mean −log p(the masked tokens of x | the rest of x),  with dropout 0.20 on states and 0.15 on attention
"""

from minbert import Model
from minbert.groups.swap import Groups
from minbert.tasks.debiasing.baselines.continued import Continued
from minbert.tasks.debiasing.method import MethodSettings


class MoreDropout(Continued):
    def corpus(self, groups: Groups) -> list[str]:
        return self.texts

    def check(self, model: Model, groups: Groups, settings: MethodSettings) -> None:
        settings.refuse(["dropout"], "would undo this method, which sets the dropout itself")
        super().check(model, groups, settings)

    def apply(self, model: Model, groups: Groups, settings: MethodSettings) -> Model:
        model.encoder.set_dropout(0.20)
        for n in range(len(model.encoder.blocks)):
            model.encoder.get_submodule(f"blocks.{n}.attention.dropout").p = 0.15  # type: ignore[assignment]
        return super().apply(model, groups, settings)
