"""Notices for the user. They go to standard error, so that standard output holds results alone."""

import difflib
import io
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stderr
from typing import Any

from tqdm import tqdm


def is_main_process() -> bool:
    """Under torchrun, only the first process speaks and writes."""
    return os.environ.get("RANK", "0") == "0"


def printable(text: str) -> str:
    """Text from a user's file must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(message: str) -> None:
    if is_main_process():
        tqdm.write(printable(message), file=sys.stderr)


def progress_bar(steps: Iterable[Any] | None = None, **options: Any) -> tqdm[Any]:
    """A progress bar that shows in a terminal and in a notebook, and stays out of a log file."""
    is_watched = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
    return tqdm(steps, disable=not (is_watched and is_main_process()), **options)


def say_truncated(name: str, truncated: Sequence[bool]) -> int:
    if count := sum(truncated):
        say(f"{name}: {count:,} of {len(truncated):,} texts are longer than --max-length, and are cut")
    return count


def quiet() -> AbstractContextManager[object]:
    """Silence the messages of work whose notices have been given already."""
    return redirect_stderr(io.StringIO())


def warn(message: str) -> None:
    say(f"Warning: {message}")


def suggestion(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}"
