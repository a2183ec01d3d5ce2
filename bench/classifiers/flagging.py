"""From a classifier's outputs to a yes or a no for each row."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from minbert.bench.classifiers.answers import Answers, Flags
from minbert.bench.stats import Array
from minbert.io import InputError, as_class

if TYPE_CHECKING:
    from minbert import Classifier, Task

_NO_AND_YES = "0 1", "-1 1", "false true", "no yes", "label_0 label_1", "negative positive"


@dataclass(frozen=True)
class Flagging:
    """A row is flagged if its likeliest class is `positive`, or with a `threshold`, if its score is at least that.

    The score is the sum of the positive classes' probabilities. For a multi-label model it is the largest of them.
    """

    positive: Sequence[str] = ()
    threshold: float | None = None
    head: str | None = None

    def task(self, classifier: Classifier, texts: int | None = 1) -> Task:
        heads = ", ".join(classifier.tasks)
        if not 0 <= (self.threshold or 0) <= 1:
            raise InputError(f"--threshold {self.threshold:g}: a model's scores lie between 0 and 1")
        if self.head is not None and self.head not in classifier.tasks:
            raise InputError(f"--head {self.head}: choose from {heads}")
        named = [task for task in classifier.tasks.values() if self.head in (None, task.name)]
        with_classes = [task for task in named if not task.regression]
        if not with_classes:
            raise InputError(f"{named[0].name} predicts a value, and no class. If it is a logit, add --kind one-logit")
        for task in with_classes:
            if texts is None or len(task.columns) in (0, texts):
                return task
        first = with_classes[0]
        raise InputError(f"{first.name} reads {len(first.columns)} texts a row, and is given {texts}")

    def by_class(self, task: Task) -> bool:
        """Whether nothing counts as flagged, so that each class is judged on its own."""
        if self.positive or obvious(list(map(as_class, task.labels))):
            return False
        return task.multi_label or (len(task.labels) > 2 and self.threshold is None)

    def marks(self, answers: Answers) -> Flags:
        """[N, labels] which classes each row is given."""
        if answers.task.multi_label:
            return answers.probabilities >= (0.5 if self.threshold is None else self.threshold)
        return answers.labels == np.arange(len(answers.task.labels))

    def places(self, task: Task) -> list[int]:
        """The indices of the positive labels among the task's labels."""
        classes, labels = list(map(as_class, task.labels)), ", ".join(task.labels[:30])
        for name in self.positive:
            if as_class(name) not in classes:
                raise InputError(f"--positive {name}: the model has no such label. It has: {labels}")
        chosen = set(map(as_class, self.positive)) or obvious(classes)
        if not chosen:
            raise InputError(f"it is unclear which of the model's labels count as flagged. Give --positive: {labels}")
        if len(chosen) == len(classes) and not task.multi_label:
            raise InputError("--positive names all of the model's labels, so every row would be flagged")
        return [place for place, name in enumerate(classes) if name in chosen]

    def decide(self, answers: Answers) -> tuple[Flags, Array]:
        """Whether each row is flagged, and its score."""
        places, multi_label = self.places(answers.task), answers.task.multi_label
        of_positive = answers.probabilities[:, places]
        scores = of_positive.max(1) if multi_label else of_positive.sum(1)
        if self.threshold is None and not multi_label:
            return np.isin(answers.labels[:, 0], places), scores
        return scores >= (0.5 if self.threshold is None else self.threshold), scores

    def in_words(self, task: Task) -> str:
        names = " or ".join(task.labels[place] for place in self.places(task))
        if self.threshold is None and not task.multi_label:
            return f"the model answers {names}"
        return f"the model gives {names} a probability of {0.5 if self.threshold is None else self.threshold:g} or more"


def obvious(classes: Collection[str]) -> set[str]:
    """The positive class, where its name leaves no doubt."""
    for no, yes in map(str.split, _NO_AND_YES):
        if set(classes) <= {no, yes}:
            return {yes}
    if len(classes) != 2:
        return set()
    return {
        name for name in classes if any(re.fullmatch(rf"no[nt]?[ _-]?{re.escape(name)}", other) for other in classes)
    }
