"""The words that a fix swaps, those that it never sees, and the rows on which its swaps of names are scored."""

from minbert import Swap
from minbert.bench.classifiers.grouped import GroupedRows
from minbert.bench.classifiers.groups import KINDS
from minbert.bench.classifiers.swaps import Texts
from minbert.groups.people import Person, part_with_a_slot
from minbert.groups.swap import Groups, by_name, read_groups
from minbert.io import Data, InputError, generator, subsample
from minbert.tasks.fixing.settings import GroupFixSettings

_NAMED_ROWS = 500


def word_lists(data: Data, settings: GroupFixSettings) -> tuple[Groups, Groups]:
    """The word lists that a fix may use, and the lists that it never sees."""
    held_names = list(dict.fromkeys(settings.held_groups))
    names = [name for name in dict.fromkeys(settings.groups or KINDS) if name not in held_names]
    if not names:
        raise InputError("--held-groups holds out every word list. Name others with --groups")
    lists = list(by_name(read_groups(data, [*names, *held_names])).items())
    usable, held = dict(lists[: len(names)]), dict(lists[len(names) :])
    unseen = {word for swap in held.values() for word in swap.rows}
    return {name: swap.without(unseen) for name, swap in usable.items()}, held


def with_names_put_in(rows: GroupedRows) -> Texts:
    """A few words of each row, with a first name that `pairing` does not train on."""
    names, texts = [row[0] for row in Swap.of("names").classes["name"]], rows.rows.text_rows
    chosen = subsample(len(rows), _NAMED_ROWS, "named")
    named = [
        tuple(
            part_with_a_slot(text, generator("slot", row)).about(Person(names[row % len(names)])) for text in texts[row]
        )
        for row in chosen
    ]
    templates = [rows.templates[row] for row in chosen] if rows.templates else ()
    return Texts(named, None, templates, "parts of your rows, with names put in")
