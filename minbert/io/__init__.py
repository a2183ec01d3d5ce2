"""Tables in and out, the public data sets, files that are written whole, and messages."""

from minbert.io.data import Data
from minbert.io.errors import InputError, MissingData, RunError, as_input_error
from minbert.io.files import (
    atomic,
    check_writable,
    expanded,
    plain,
    read_settings,
    remove,
    write_csv,
    write_json,
    write_text,
)  # fmt: skip
from minbert.io.header import MissingColumn
from minbert.io.messages import is_main_process, printable, progress_bar, say, say_truncated, warn
from minbert.io.sampling import Stream, generator, hold_out, normalised, one_of, seed_for, subsample
from minbert.io.tables import Table, as_class, as_number, read_rows, read_table
from minbert.io.text import InMemory, Source, UserFile, open_text
