"""Numbers and lists as they stand in a sentence."""

from collections.abc import Sequence

from minbert.bench.stats import Figure


def percent(share: float, unit: str = "%") -> str:
    """Never rounded to 0 or 100 unless it is."""
    digits = 2 if 0 < share < 0.001 or 0.999 < share < 1 else 1
    return f"{100 * share:.{digits}f}".removesuffix(".0") + unit


def in_words(figure: Figure, unit: str = "%") -> str:
    """A share, or a gap between shares, with its confidence interval."""
    value, low, high = (number / figure.limits[1] for number in (figure.value, *figure.interval))
    return f"{percent(value, unit)} (95% interval {percent(low, '')} to {percent(high, '')})"


def with_interval(figure: Figure, digits: int = 3) -> str:
    """Any other figure."""
    low, high = figure.interval
    return f"{figure.value:.{digits}f} (95% interval {low:.{digits}f} to {high:.{digits}f})"


def listed(names: Sequence[str], most: int = 6) -> str:
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def capitalised(text: str) -> str:
    """A word such as nDCG keeps its own case."""
    return text[:1].upper() + text[1:] if text.partition(" ")[0].islower() else text
