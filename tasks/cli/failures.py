"""From a failure to a short message and an exit code. docs/reference.md lists the codes."""

import errno
import io
import os
import signal
import sys
from collections.abc import Callable

from minbert.io import InputError, RunError, printable
from minbert.io.errors import is_out_of_memory


def exit_code(work: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, no text may fail to print
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # it then acts as Ctrl-C does
    try:
        return work()
    except InputError as error:
        code, message = 2, f"Error: {error}"
    except RunError as error:
        code, message = 3, f"Error: {error}"
    except KeyboardInterrupt as error:
        code, message = 130, f"Stopped. {error}"
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or "No space left" in str(error)
        advice = f"the disk is full ({error}). Free some space."
        code, message = 3, _noted(f"Error: {advice if full else error}", error)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        code, message = 3, _noted("Error: out of memory.", error)
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(printable(message), file=sys.stderr)
    return code


def _noted(message: str, error: BaseException) -> str:
    """The message, followed by any advice that the run has added. Only the run knows whether it can go on."""
    return " ".join([message, *getattr(error, "__notes__", ())])
