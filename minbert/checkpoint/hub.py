"""From what the user gave as a model (a hub name, a folder or a run) to a folder on this machine."""

import re
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from minbert.checkpoint import lora
from minbert.checkpoint.card import EARLIER_MODEL
from minbert.checkpoint.vocabulary import tokenizer_settings
from minbert.config import Config
from minbert.io import InputError, as_input_error, expanded, read_settings, warn

_SETTINGS_FILES = [
    "config.json", lora.CONFIG, "heads.*", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "modules.json", "sentence_*.json", "config_sentence_transformers.json", "config_setfit.json", "[0-9]_*/*.json",
]  # fmt: skip
_WEIGHT_FORMATS = (
    ["model.safetensors*", "model-*.safetensors"],
    ["pytorch_model.bin*", "pytorch_model-*.bin"],
)
# The hub redirects these old names to their owners, and its Xet storage does not follow a redirect.
_OWNERS = {
    r"bert-(base|large)-[^/]+": "google-bert",
    r"(xlm-)?roberta-(base|large)(-mnli|-finetuned-conll[^/]*)?": "FacebookAI",
    r"roberta-(base|large)-openai-detector": "openai-community",
    r"distil(bert|roberta)-base[^/]*": "distilbert",
    r"camembert-base": "almanach",
}


def model_folder(name: str | Path) -> Path:
    """A hub name may end in `@` and a branch, a tag or a commit."""
    path = expanded(name)
    if (path / "model" / "config.json").is_file():
        if (path / EARLIER_MODEL).exists():
            warn(f"{name}: the latest run there has saved no model, so this is that of the run before it")
        return path / "model"
    if (path / "config.json").is_file():
        if {"task", "format"} <= (config := read_settings(path / "config.json")).keys():
            raise _no_model(name, path, config["task"])
        return _checked_layout(name, path)
    if path.exists():
        raise _no_config(name, path)
    repository, _, revision = str(name).partition("@")
    parts = Path(repository).parts
    if isinstance(name, Path) or name.startswith((".", "/", "~")) or len(parts) > 2 or parts[:1] == ("runs",):
        raise InputError(f"{name}: no such folder")
    owner = next((owner for pattern, owner in _OWNERS.items() if re.fullmatch(pattern, repository)), None)
    if owner:
        with suppress(InputError):  # a cache that holds it under the old name still serves
            folder = _download(name, repository, revision, ["config.json"], local_files_only=True)
            if any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin")):
                return folder
    fetch = partial(_download, name, f"{owner}/{repository}" if owner else repository, revision)

    def fetch_first_available(*alternatives: list[str]) -> None:
        """Request no file that will not be read, since an offline cache may lack it."""
        for patterns in alternatives:
            if any(fetch(patterns).glob(patterns[0])):
                return

    folder = fetch(_SETTINGS_FILES)
    if not (folder / "config.json").is_file():
        raise _no_config(name, folder)
    _checked_layout(name, folder)
    # These two calls refuse an unsupported model before gigabytes are fetched.
    tokenizer_files = Config.from_dict(read_settings(folder / "config.json"), name).family.tokenizer_files
    tokenizer_settings(folder)
    fetch_first_available(*([file, "merges.txt"] if file == "vocab.json" else [file] for file in tokenizer_files))
    fetch_first_available(*_WEIGHT_FORMATS)
    for layer in folder.glob("[1-9]_Dense"):
        fetch_first_available([f"{layer.name}/*.safetensors"], [f"{layer.name}/*.bin"])
    if (folder / lora.CONFIG).is_file():
        fetch(list(lora.WEIGHTS))
    return folder


def _no_model(name: str | Path, run: Path, task: str) -> InputError:
    advice = ""
    if (run / "candidate").is_dir():
        advice = f", since its fix was not shown to help. To use those weights even so, give {run / 'candidate'}"
    elif task not in ("audit", "triplets") and not (run / "metrics.json").exists():
        advice = ". Its training stopped early: repeat its command with --resume"
    return InputError(f"{name}: this {task} run holds no model{advice}")


def _checked_layout(name: str | Path, folder: Path) -> Path:
    if (folder / "modules.json").is_file() and (inner := next(folder.glob("0_*/config.json"), None)):
        cause = f"the layout of sentence-transformers 1, with the encoder in {inner.parent.name}/"
        raise InputError(f"{name}: it has {cause}. Load it in sentence-transformers and save it again")
    return folder


def _no_config(name: str | Path, folder: Path) -> InputError:
    _checked_layout(name, folder)
    if not (folder / lora.CONFIG).is_file():
        return InputError(f"{name}: not a model folder: it has no config.json")
    base = read_settings(folder / lora.CONFIG).get("base_model_name_or_path") or "another model"
    return InputError(f"{name}: a PEFT adapter for {base}, and no whole model. {lora.ADVICE}")


def _download(name: str, repository: str, revision: str, patterns: list[str], local_files_only: bool = False) -> Path:
    """The folder in the hub's cache that holds the repository's files of these patterns."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download  # slow to import, and folders do not need it

    place: dict[str, Any] = {"repo_id": repository, "revision": revision or None}
    with as_input_error(f"{name}: not a folder, and the model hub did not supply it"):
        try:
            more: dict[str, Any] = {"allow_patterns": patterns, "local_files_only": local_files_only}
            folder = Path(snapshot_download(**place, **more, tqdm_class=_Bar))
            listed = [] if local_files_only else _listed(place, patterns)
            if all((folder / file).is_file() for file in listed):
                return folder
        except errors.GatedRepoError:
            advice = "Accept its terms on its page of the hub, and then run `hf auth login` or set HF_TOKEN"
            raise InputError(f"{name}: this model is gated. {advice}") from None
        except errors.RevisionNotFoundError:
            raise InputError(f"{name}: {repository} has no branch, tag or commit named {revision}") from None
        except errors.LocalEntryNotFoundError, errors.HfHubHTTPError:
            if local_files_only or not _listed(place, ["config.json"]):
                raise
            listed = _listed(place, patterns)
        # A mirror may serve a branch, and not list its commit. The client then fails, or passes off what it has cached
        # as the whole. So we ask for each file, as transformers does.
        for file in listed:
            hf_hub_download(**place, filename=file)
        return Path(hf_hub_download(**place, filename="config.json")).parent


def _listed(place: dict[str, Any], patterns: list[str]) -> list[str]:
    """The repository's files of these patterns, or none if the hub cannot be asked."""
    from huggingface_hub import list_repo_files

    with suppress(InputError), as_input_error("the hub lists no files"):
        return [file for file in list_repo_files(**place) if any(fnmatch(file, pattern) for pattern in patterns)]
    return []


class _Bar(tqdm):  # type: ignore[type-arg]
    """The hub's client draws its bars even when every file is cached. This one appears once bytes arrive."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        keywords.pop("name", None)  # which tqdm does not know
        keywords |= {"disable": None if keywords.get("unit") == "B" else True, "leave": False}
        super().__init__(*arguments, **keywords)

    def display(self, *arguments: Any, **keywords: Any) -> Any:
        return self.n > 0 and super().display(*arguments, **keywords)
