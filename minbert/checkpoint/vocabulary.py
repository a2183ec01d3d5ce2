"""Reading a tokenizer: tokenizer.json, vocab.txt (WordPiece), or vocab.json with merges.txt (byte-level BPE)."""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import (
    AddedToken,
    ByteLevelBPETokenizer,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from minbert.checkpoint.card import holding_run
from minbert.config import Config
from minbert.io import InputError, as_input_error, read_settings

_SPECIAL = {  # WordPiece's spelling, and byte-level BPE's
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "pad_token": ("[PAD]", "<pad>"),
    "unk_token": ("[UNK]", "<unk>"),
    "mask_token": ("[MASK]", "<mask>"),
}
_DAMAGED = "the tokenizer is damaged or incomplete"
# The classes of transformers that do no more than their files say. Others call outside code, such as MeCab.
_PLAIN = re.compile(
    r"((Distil|Mobile|Squeeze|Conv)?Bert|(XLM)?Roberta|Camembert|Albert|Electra|LayoutLM|MPNet|Bart|Longformer"
    r"|Herbert|Barthez|Funnel|BigBird|Deberta(V2)?|PreTrained)Tokenizer(Fast)?|TokenizersBackend"
)
_WITH_TOKEN_TYPES = re.compile(r"(Mobile|Squeeze|Conv)?Bert|Electra|LayoutLM|Deberta")  # by default, in transformers 5


def tokenizer_settings(folder: Path) -> dict[str, Any]:
    """A tokenizer that we would get wrong is refused here, by name."""
    settings: dict[str, Any] = {}
    for name in "special_tokens_map.json", "tokenizer_config.json":
        if (folder / name).exists():
            settings |= read_settings(folder / name)
    config = read_settings(folder / "config.json") if (folder / "config.json").exists() else {}
    kind = settings.get("tokenizer_class") or config.get("tokenizer_class")
    is_ours = holding_run(folder) or (folder / "heads.json").exists()  # and so was trained with the plain file
    if not is_ours and (settings.get("auto_map") or (kind and not _PLAIN.fullmatch(str(kind)))):
        advice = "Choose a model whose tokenizer is plain WordPiece, byte-level BPE or SentencePiece"
        raise InputError(f"{folder}: its tokenizer, {kind or 'a custom one'}, needs code that minbert lacks. {advice}")
    return settings | ({"tokenizer_class": kind} if kind else {})


def portable(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings for a tokenizer_config.json that transformers 4 reads as well as 5."""
    found = {key: value for key, value in settings.items() if key not in ("backend", "is_local", "local_files_only")}
    if isinstance(found.get("extra_special_tokens"), list):  # 4 takes a dictionary there
        found["additional_special_tokens"] = found.pop("extra_special_tokens")
    if found.get("tokenizer_class") == "TokenizersBackend":
        found["tokenizer_class"] = "PreTrainedTokenizerFast"
    return {key: value for key, value in found.items() if not key.endswith(("_file", "name_or_path"))}  # stale paths


def stated_length(settings: dict[str, Any], most: int) -> int:
    """Where the tokenizer's own library cuts a text."""
    length = settings.get("model_max_length")
    return min(length, most) if isinstance(length, int) and length > 2 else most


def read_tokenizer(folder: Path, config: Config) -> tuple[Tokenizer, dict[str, Any]]:
    """The library's tokenizer, and its settings. Those are completed with what was assumed, for an export to state."""
    settings = tokenizer_settings(folder)
    file = next((folder / name for name in config.family.tokenizer_files if (folder / name).exists()), None)
    if file is None:
        advice = "To write one, load the tokenizer with transformers' AutoTokenizer and call its save_pretrained"
        raise InputError(f"{folder}: no {' or '.join(config.family.tokenizer_files)}. {advice}")
    backend = _without_spare_tokens(_backend(file), config.vocab_size)

    def settle(part: Any, attribute: str, key: str) -> None:  # as in transformers, the settings have the last word
        value = settings.setdefault(key, getattr(part, attribute))
        if not isinstance(value, bool) and (key, value) != ("strip_accents", None):
            raise InputError(f"{folder}: {_DAMAGED} ({key} is {value!r}, and neither true nor false)")
        setattr(part, attribute, value)

    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        settle(backend.normalizer, "lowercase", "do_lower_case")
        settle(backend.normalizer, "strip_accents", "strip_accents")
        settle(backend.normalizer, "handle_chinese_chars", "tokenize_chinese_chars")
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        settle(backend.pre_tokenizer, "add_prefix_space", "add_prefix_space")
    for role, spellings in _SPECIAL.items():
        named = settings.get(role)
        candidates = [str(named.get("content") if isinstance(named, dict) else named)] if named else spellings
        settings[role] = next((token for token in candidates if backend.token_to_id(token) is not None), None)
        if settings[role] is None:
            raise InputError(f"{file}: {_DAMAGED} (the vocabulary has no {' or '.join(candidates)})")
    if file.name != "tokenizer.json":
        _add_special_tokens(backend, file, settings)
    side = settings.setdefault("truncation_side", (backend.truncation or {}).get("direction", "right"))
    if side not in ("left", "right"):
        raise InputError(f"{folder}: {_DAMAGED} (truncation_side is {side!r}, and neither left nor right)")
    backend.no_truncation()
    with as_input_error(f"{file}: {_DAMAGED}"):
        example = backend.encode(settings["mask_token"], settings["mask_token"])
    if example.ids.count(backend.token_to_id(settings["mask_token"])) != 2:
        raise InputError(f"{file}: {_DAMAGED} (it does not keep {settings['mask_token']} whole)")
    if (size := max(backend.get_vocab().values()) + 1) > config.vocab_size:
        raise InputError(f"{file}: {size} tokens, but the model has embeddings for {config.vocab_size}")
    has_token_types = config.family.token_types and any(example.type_ids) and _returns_token_types(settings)
    types = ["token_type_ids"] if has_token_types else []
    return backend, settings | {"model_input_names": ["input_ids", *types, "attention_mask"]}


def _returns_token_types(settings: dict[str, Any]) -> bool:
    """Whether transformers' tokenizer passes token_type_ids to the model. Without them, every token has type 0."""
    if isinstance(input_names := settings.get("model_input_names"), list):
        return "token_type_ids" in input_names
    return bool(_WITH_TOKEN_TYPES.match(str(settings.get("tokenizer_class") or "Bert")))


def _backend(file: Path) -> Any:
    merges = file.with_name("merges.txt")
    if file.name == "vocab.json" and not merges.exists():
        raise InputError(f"{file}: {_DAMAGED} (merges.txt is missing)")
    with as_input_error(f"{file}: {_DAMAGED}"):
        if file.name == "tokenizer.json":
            return Tokenizer.from_file(str(file))
        if file.name == "vocab.json":
            return Tokenizer.from_str(ByteLevelBPETokenizer(str(file), str(merges)).to_str())
        backend = Tokenizer(models.WordPiece.from_file(str(file)))
    cased = any(token.isascii() and token.isalpha() and not token.islower() for token in backend.get_vocab())
    backend.normalizer = normalizers.BertNormalizer(lowercase=not cased)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    return backend


def _without_spare_tokens(backend: Any, size: int) -> Any:
    """transformers adds a token such as CamemBERT's <unk>NOTUSED, for which the model has no embedding."""
    added = backend.get_added_tokens_decoder()
    if not (spare := {number for number, token in added.items() if number >= size and "NOTUSED" in token.content}):
        return backend
    whole = json.loads(backend.to_str())
    whole["added_tokens"] = [token for token in whole["added_tokens"] if token["id"] not in spare]
    return Tokenizer.from_str(json.dumps(whole))


def _add_special_tokens(backend: Any, file: Path, settings: dict[str, Any]) -> None:
    """What tokenizer.json would have said about special and added tokens."""
    byte_level = file.name == "vocab.json"
    for role in _SPECIAL:  # RoBERTa's <mask> stands for a word together with the space before it
        backend.add_special_tokens([AddedToken(settings[role], lstrip=byte_level and role == "mask_token")])
    if (path := file.with_name("added_tokens.json")).exists():
        added = read_settings(path)
        if not all(isinstance(number, int) for number in added.values()):
            raise InputError(f"{path}: {_DAMAGED} (each token needs a number)")
        backend.add_tokens([token for token in sorted(added, key=added.__getitem__) if not backend.token_to_id(token)])
    sep, cls = ((settings[role], backend.token_to_id(settings[role])) for role in ("sep_token", "cls_token"))
    if byte_level:
        backend.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=False)
    else:
        backend.post_processor = processors.BertProcessing(sep, cls)
