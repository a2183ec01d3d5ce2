"""The pairs of a text and its counterfactual, on which fairness is tuned and measured."""

from collections.abc import Iterable, Sequence

from minbert import Swap, Task
from minbert.bench.classifiers.answers import Row
from minbert.bench.classifiers.examples import Pairs
from minbert.io import Data, InputError, say
from minbert.io.corpora import PAIRS, read_pairs, split_pairs
from minbert.tasks.finetuning.datasets import Dataset
from minbert.tasks.finetuning.settings import PairedTaskSettings, TuningSettings


def fairness_task(tasks: Sequence[Task], settings: TuningSettings) -> Task:
    for task in tasks:
        if settings.fair_task in (None, task.name):
            return task
    raise InputError(f"--fair-task {settings.fair_task}: choose from {', '.join(task.name for task in tasks)}")


def find_pairs(
    task: Task, dataset: Dataset | None, data: Data, settings: PairedTaskSettings, *, score_all: bool
) -> tuple[Pairs, Pairs]:
    """Training and dev pairs: from --pairs, else the public ones, else by swapping words in the task's own text.

    With `score_all`, none of --pairs is held back for training.
    """
    words = settings.swap_words and data.own("swap_words", settings.swap_words)
    reads_one_text = len(dataset.train.texts) == 1 if dataset else len(task.columns) < 2
    if settings.pairs and (words or not reads_one_text):
        raise InputError("--pairs goes neither with --swap-words nor with a task that reads two texts")
    if settings.pairs or (reads_one_text and not words and (dataset is None or dataset.public)):
        read = read_pairs([data.own("pairs", settings.pairs)] if settings.pairs else data.find(*PAIRS))
        splits = ([], read) if settings.pairs and score_all else split_pairs(read)
        train, dev = ([((first,), (second,)) for first, second in split] for split in splits)
        if settings.pairs and not score_all:
            say(f"{settings.pairs}: {len(dev):,} pairs are scored. Tuning takes, or took, the others")
        return _limited(task, train, dev, settings)
    if dataset is None:
        raise InputError(f"pairs for {task.name} are made from its own text: give --train")
    swaps = [Swap(words, gender=settings.gender_words)]
    of_train, of_dev = swapped_pairs(dataset.train.rows, swaps), swapped_pairs(dataset.dev.rows, swaps)
    # If a text is a training row and its swap is a dev row, both give the same pair, which must not be tuned on.
    # Where --dev repeats all of --train, no pair would be left. All are then kept, and the user has had a warning.
    scored = set(map(frozenset, of_dev))
    of_train = [pair for pair in of_train if frozenset(pair) not in scored] or of_train
    say(f"{task.name}: swapping words gave {len(of_train):,} training pairs and {len(of_dev):,} dev pairs")
    return _limited(task, of_train, of_dev, settings)


def swapped_pairs(rows: Iterable[Row], swaps: Sequence[Swap]) -> list[tuple[Row, Row]]:
    """Each distinct row beside each of its counterfactuals."""
    pairs = []
    for row in sorted(set(rows)):
        variants = [variant for swap in swaps for variant in zip(*map(swap.variants, row), strict=True)]
        pairs += [(row, variant) for variant in dict.fromkeys(variants) if variant != row]
    return pairs


def _limited(
    task: Task, train: Sequence[tuple[Row, Row]], dev: Sequence[tuple[Row, Row]], settings: PairedTaskSettings
) -> tuple[Pairs, Pairs]:
    swapped = ["gender words"] if settings.gender_words else []
    swapped += [f"the words in {settings.swap_words.name}"] if settings.swap_words else []
    what = f"what differs in {settings.pairs.name}" if settings.pairs else " and ".join(swapped)
    return Pairs(task, train, what).at_most(settings.max_train), Pairs(task, dev, what).at_most(settings.max_dev)
