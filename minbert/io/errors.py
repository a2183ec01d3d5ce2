"""The failures that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

_BUGS = AttributeError, ImportError, NameError, TypeError  # what a wrong call of a library raises
_NO_MEMORY = "out of memory", "can't allocate memory", "cannot allocate memory", "not enough memory", "bad_alloc"


class InputError(ValueError):
    """A file, a model or a setting cannot be used. The message names it and says why. Exit code 2."""


class MissingData(InputError):
    """A public data set is not at hand, and cannot be downloaded. The message says how to get it."""


class RunError(RuntimeError):
    """Work that began well had to stop. The message says what to do next. Exit code 3."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in _NO_MEMORY)


@contextmanager
def as_input_error(fault: str, advice: str = "") -> Iterator[None]:
    """Report a library's failure to read something as that thing's `fault`. Keep the block to that call.

    Libraries raise many kinds of error for bad input, plain `Exception` among them. A bug of ours, a library whose
    interface has changed and a lack of memory are no fault of the input, and pass through.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, (InputError, *_BUGS)) or is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{fault} ({cause}). {advice}" if advice else f"{fault} ({cause})") from None
