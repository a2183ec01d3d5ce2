"""Measure and reduce social bias in BERT-style models. To read the code, start at docs/reading-guide.md."""

from pathlib import Path
from typing import TYPE_CHECKING

from minbert.groups.swap import Swap
from minbert.io import Data, InputError, RunError
from minbert.io.lazy import lazily

if TYPE_CHECKING:
    from minbert.checkpoint.families import FAMILIES, Family
    from minbert.classifier import Classifier, Prediction, Task, load_classifier
    from minbert.config import Config
    from minbert.model import Model, load
    from minbert.packing import Batch, pack
    from minbert.search import load_search_model
    from minbert.tokenizer import Tokenizer, Tokens

__version__ = "0.2.0"
__all__ = [
    "FAMILIES", "Batch", "Classifier", "Config", "Data", "Family", "InputError", "Model", "Prediction", "RunError",
    "Swap", "Task", "Tokenizer", "Tokens", "load", "load_classifier", "load_search_model", "pack",
]  # fmt: skip

# In a checkout, losses/, optim/, bench/, tasks/ and train.py lie beside this package. See CONTRIBUTING.md.
if not (Path(__file__).parent / "train.py").exists():
    __path__.append(str(Path(__file__).parent.parent))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # or a type checker would let any name pass
    __getattr__ = lazily(
        __name__, __all__, "checkpoint.families", "config", "tokenizer", "packing", "model", "classifier", "search"
    )
