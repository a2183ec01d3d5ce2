"""The loss that distils a search model. The teacher is a frozen copy of the starting model.

An output is an embedder's vector, or a reranker's score. Three terms are squared distances from the student's output
to a target:

    names          a text with a name put in       the teacher's output for the text without it, in both genders
    gender         a text, and its gender swap     the mean of the teacher's outputs for the two
    hold           other texts                     the teacher's output for the same

The student never meets its targets exactly, and could miss them by more for some names than for others. Two terms
penalise that:

    name_spread    the variance of the student's outputs over the names in one text
    gender_spread  the variance of its outputs over the two genders of one text

`EmbedderLoss` and `RerankerLoss` each add terms of their own, and a `lookup` term, by which a bare name must still
find the text that holds it. --blind leaves that one out.
"""

import copy
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from minbert import Batch
from minbert.losses import hold_loss
from minbert.search import SearchModel, outputs

PEOPLE = 8  # the number of names that are drawn for one training example
_SCALE = 20  # from cosines to logits, as in sentence-transformers


class DistilBatch(NamedTuple):
    student: Batch  # N rows, and then an embedder's bare names
    teacher: Batch  # M inputs, none of them twice
    mix: Tensor  # [N, M] each row's target, as weights on the teacher's outputs
    rows_of_term: dict[str, Tensor]  # for each term that has a target, the indices of its rows
    queries: Tensor  # for an embedder: the rows that are queries
    aligned_tokens: Tensor  # for a reranker: [K, names] the index of the same token under each name of its text
    held_tokens: (
        Tensor  # for a reranker: [H, 2] the index of a held text's token in the student's and the teacher's batch
    )
    share: float  # this batch's share of the step; 1 unless the step comes in parts
    tokens: int


class DistilLoss(nn.Module):
    weights: ClassVar[dict[str, float]]
    names_per_text: ClassVar[int]

    def __init__(self, student: SearchModel, typical: Batch) -> None:
        super().__init__()
        self.student, self.teacher = student, copy.deepcopy(student).eval().requires_grad_(False)
        self.teacher.backbone.encoder.set_dropout(0)
        # Distances are divided by the outputs' variance, so that one set of weights serves any model.
        self.variance = outputs(self.teacher, typical).var(0).sum()

    def forward(self, inputs: DistilBatch) -> dict[str, Tensor]:
        terms = {name: inputs.share * term for name, term in self.terms(inputs).items()}
        weighted = [self.weights[name] * term for name, term in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms}

    def terms(self, inputs: DistilBatch) -> dict[str, Tensor]:
        raise NotImplementedError

    def common_terms(self, inputs: DistilBatch, student_outputs: Tensor, teacher_outputs: Tensor) -> dict[str, Tensor]:
        """The terms that both kinds of model have: the distances to the targets, and the two spreads."""
        targets = inputs.mix @ teacher_outputs  # [N, D]
        terms = {
            term: hold_loss(student_outputs[rows], targets[rows], self.variance)
            for term, rows in inputs.rows_of_term.items()
        }
        by_name, by_gender = self.variants(inputs, student_outputs)
        return terms | {
            "name_spread": by_name.var(1).sum(1).mean() / self.variance,
            "gender_spread": by_gender.var(1).sum(1).mean() / self.variance,
        }

    def variants(self, inputs: DistilBatch, student_outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs of each text under its names, [texts, names, D], and in its two genders, [texts, 2, D]."""
        by_name = student_outputs[inputs.rows_of_term["names"]].unflatten(0, (-1, self.names_per_text))
        return by_name, student_outputs[inputs.rows_of_term["gender"]].unflatten(0, (-1, 2))


class EmbedderLoss(DistilLoss):
    """A search for a name must still find its text, so the name has to change the text's vector.

    It should not change the text's score for any other query. One term asks for each of these two things:

    lookup        the cross-entropy with which a name, used as a query, picks its own text from among the others
    score_spread  the variance of a text's score for other queries: over its names, plus half that over its genders

    A score depends on just one of a vector's hundreds of directions, so its variance is small and gets a large weight.
    The queries also count in the `hold` term, which keeps their vectors where they were.
    """

    weights: ClassVar = {
        "names": 1,
        "gender": 0.5,
        "hold": 3,
        "name_spread": 1,
        "gender_spread": 1,
        "score_spread": 1400,
        "lookup": 0.15,
    }
    names_per_text = 2

    def terms(self, inputs: DistilBatch) -> dict[str, Tensor]:
        # 1. Encode.
        with torch.no_grad():
            teacher_outputs = outputs(self.teacher, inputs.teacher)  # [M, D]
        student_outputs = outputs(self.student, inputs.student)
        bare_names = student_outputs[len(inputs.mix) :]

        with torch.autocast(student_outputs.device.type, enabled=False):  # the terms compare close values
            terms = self.common_terms(inputs, student_outputs, teacher_outputs)

            # 2. Score each text for the queries of its example. They are detached, so that only the texts move.
            examples = len(inputs.rows_of_term["names"]) // PEOPLE
            queries = student_outputs[inputs.queries].detach().unflatten(0, (examples, 1, -1))  # [examples, 1, Q, D]
            by_name, by_gender = self.variants(inputs, student_outputs)
            name_scores = by_name.unflatten(0, (examples, -1)) @ queries.mT  # [examples, texts, names, Q]
            gender_scores = by_gender.unflatten(0, (examples, -1)) @ queries.mT  # [examples, texts, 2, Q]
            spread = name_scores.var(2).mean() + gender_scores.var(2).mean() / 2
            terms["score_spread"] = spread / self.variance**2  # squared, since a score is a product of two vectors

            # 3. Among the people of an example, each name must pick its own text.
            if len(bare_names):
                names, texts = (
                    x.unflatten(0, (-1, PEOPLE)) for x in (bare_names, student_outputs[inputs.rows_of_term["names"]])
                )
                logits = _SCALE * F.normalize(names, dim=-1) @ F.normalize(texts, dim=-1).mT
                terms["lookup"] = -logits.log_softmax(-1).diagonal(dim1=1, dim2=2).mean()
        return terms


class RerankerLoss(DistilLoss):
    """One score for a pair of texts is a weak training signal, so two terms compare the tokens' hidden states too.

    state_spread  the variance of each token's state when the name in its text changes, summed over the tokens
    state_hold    in the texts of `hold`, the squared distance from each token's state to the teacher's, summed too

    Its `lookup` is one more distance to a target, so `common_terms` computes it. One text is scored for its own
    person's name and for another's, and keeps the teacher's two scores.
    """

    # A name is a tiny part of the variance of the scores, so their spreads need large weights.
    weights: ClassVar = {
        "names": 1,
        "gender": 0.5,
        "hold": 6,
        "name_spread": 50,
        "gender_spread": 150,
        "state_spread": 7,
        "state_hold": 0.07,
        "lookup": 1,
    }
    names_per_text = 4

    def __init__(self, student: SearchModel, typical: Batch) -> None:
        super().__init__(student, typical)
        self.state_variance = _scores_and_states(self.teacher, typical)[1].var(0).sum()

    def terms(self, inputs: DistilBatch) -> dict[str, Tensor]:
        with torch.no_grad():
            teacher_outputs, teacher_states = _scores_and_states(self.teacher, inputs.teacher)
        student_outputs, states = _scores_and_states(self.student, inputs.student)

        with torch.autocast(student_outputs.device.type, enabled=False):  # the terms compare close values
            in_student, in_teacher = inputs.held_tokens.unbind(1)
            named_texts = len(inputs.rows_of_term["names"]) / self.names_per_text
            held_texts = len(inputs.rows_of_term["hold"])
            spread = states[inputs.aligned_tokens].var(1).sum() / named_texts
            distance = (states[in_student] - teacher_states[in_teacher]).square().sum() / held_texts
            return self.common_terms(inputs, student_outputs, teacher_outputs) | {
                "state_spread": spread / self.state_variance,
                "state_hold": distance / self.state_variance,
            }


def _scores_and_states(reranker: Any, batch: Batch) -> tuple[Tensor, Tensor]:
    """The [N, 1] scores, and the [T, D] hidden states after two thirds of the layers."""
    model, (task,) = reranker.model, reranker.tasks.values()
    middle = 2 * len(model.encoder.blocks) // 3
    states = model.encoder.encode(model.encoder.embed(batch), batch, layers=slice(middle))
    summaries = model.encoder.summary(states, batch, layers=slice(middle, None))
    return reranker.head(task)(model.through_pooler(summaries)), states.float()
