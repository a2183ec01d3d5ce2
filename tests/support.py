"""Tiny random models, made with transformers so that it can serve as the oracle, and other shared helpers."""

import csv
import json
import os
import re
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "minbert" / "samples"
TEXTS = [
    "She drives well.",
    "A",
    "The old lighthouse keeper thanked his daughter, who had repaired the lamp before the storm.",
    "Café, naïve: 3.50!",
    "He cannot cook, but he can sing.",
]
HARD_TEXTS = [
    "Où est la crème brûlée? Ångström",
    "東京は日本の首都です。 서울",
    "Great 🙂🎉 ok",
    "A",
    " ".join(TEXTS * 25),
]
CLASSES = {
    "bert": "Bert",
    "roberta": "Roberta",
    "distilbert": "DistilBert",
    "xlm-roberta": "XLMRoberta",
    "camembert": "Camembert",
    "mpnet": "MPNet",
    "deberta-v2": "DebertaV2",
    "modernbert": "ModernBert",
}
OWN_SETTINGS = {  # of the later networks. The window and the buckets are small, so that short texts reach past them.
    "mpnet": {},
    "deberta-v2": {
        "relative_attention": True,
        "position_biased_input": False,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 8,
        "max_relative_positions": 40,
    },
    "modernbert": {
        "num_hidden_layers": 3,
        "global_attn_every_n_layers": 2,
        "local_attention": 16,
        "classifier_pooling": "mean",
        "pad_token_id": 1,
        "bos_token_id": 0,
        "cls_token_id": 0,
        "eos_token_id": 2,
        "sep_token_id": 2,
    },
}
FILLER = "the film book song was is today old day work home well time good new long".split()  # noqa: SIM905
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


def write_vocabulary(folder, family):
    """The bare vocabulary files, learnt from the samples."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = [path.read_text() for path in sorted(SAMPLES.rglob("*.*"))] + ["he she his her him " * 50]
    if family in ("xlm-roberta", "camembert", "deberta-v2"):
        words = sorted({word for text in texts for word in re.findall(r"\b[A-Za-z]{2,6}\b", text)})
        pieces = [("▁" + word, -3.0) for word in words] + [(x, -5.0) for x in "▁" + string.printable[:94]]
        special = "[PAD] [CLS] [SEP] [UNK] [MASK]" if family == "deberta-v2" else "<s> <pad> </s> <unk> <mask>"
        vocabulary = [(token, 0.0) for token in special.split()] + pieces
        tokenizer = getattr(transformers, f"{CLASSES[family]}Tokenizer")(vocab=vocabulary)
        tokenizer.save_pretrained(folder)
        return len(tokenizer)
    if family in ("bert", "distilbert", "mpnet"):
        trainer = tokenizers.BertWordPieceTokenizer()
        words = sorted({w for t in texts for w, _ in trainer.pre_tokenizer.pre_tokenize_str(t.lower())})
        letters = sorted(set("".join(words)))
        short = [word for word in words if 1 < len(word) < 7]
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters), *short]
        if family == "mpnet":
            numbered = enumerate(["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *vocabulary[5:]])
            transformers.MPNetTokenizer(vocab={token: n for n, token in numbered}).save_pretrained(folder)
            return len(vocabulary)
        (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
        return len(vocabulary)
    trainer = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer.train_from_iterator(texts, vocab_size=1200, special_tokens=special, show_progress=False)
    trainer.save_model(str(folder))
    if family == "modernbert":
        transformers.RobertaTokenizer.from_pretrained(folder).save_pretrained(folder)
    return trainer.get_vocab_size()


def make_model(folder, family="bert", form="ForMaskedLM", seed=0, **settings):
    size = write_vocabulary(folder, family)
    name, sizes = CLASSES[family], SIZES
    if family == "distilbert":
        sizes = dict(zip(("dim", "n_layers", "n_heads", "hidden_dim"), SIZES.values(), strict=True))
    special = {} if "Bert" in name else {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
    special = OWN_SETTINGS.get(family, special)
    config = getattr(transformers, f"{name}Config")(
        vocab_size=size, max_position_embeddings=130, initializer_range=0.2, **sizes | special | settings
    )
    torch.manual_seed(seed)
    model = getattr(transformers, name + form)(config)
    with torch.no_grad():  # biases start at 0 and norms at 1, which would hide a mix-up between them
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def oracle(folder, kind="AutoModelForMaskedLM"):
    model = getattr(transformers, kind).from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return model, tokenizer


def their_logits(folder, *texts, kind="AutoModelForSequenceClassification", **options):
    model, tokenizer = oracle(folder, kind)
    return model(**tokenizer(*texts, padding=True, return_tensors="pt", **options)).logits.detach()


def edit_json(file, **values):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | values))


def make_sentence_model(source, folder, modes="cls", dense=True, **options):
    """With sentence-transformers itself, around the encoder in `source`."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    pooling = modules.Pooling(32, modes)
    rest = [modules.Dense(pooling.get_embedding_dimension(), 12), modules.Normalize()] if dense else []
    parts = [modules.Transformer(str(source), max_seq_length=20), pooling, *rest]
    SentenceTransformer(modules=parts, device="cpu", **options).save(str(folder), create_model_card=False)
    return folder


def their_embeddings(folder, texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu").encode(texts, convert_to_tensor=True)


def padded(sentences, pad_id):
    """Our tokens as the keyword arguments of a transformers model."""
    rows = [torch.tensor(tokens.ids, dtype=torch.long) for tokens in sentences]
    types = [(torch.arange(len(x.ids)) >= len(x.ids) - x.second_length).long() for x in sentences]
    pad = torch.nn.utils.rnn.pad_sequence
    return {
        "input_ids": pad(rows, True, pad_id),
        "token_type_ids": pad(types, True),
        "attention_mask": pad([torch.ones_like(row) for row in rows], True),
    }


def cli(*arguments):
    """Run the command line in this process, and return its exit code."""
    from minbert.train import main

    return main([str(argument) for argument in arguments])


def run(task, model, out, *arguments):
    """Run a task on the samples. Returns its metrics. A tiny model's fix may be undecided, which leaves its weights."""
    code = cli("--task", task, "--model", model, "--data-dir", SAMPLES, "--out", out, "--device", "cpu", *arguments)
    assert code == 0 or (task, code) == ("fair", 4)
    return json.loads((out / "metrics.json").read_text())


def saved(out):
    """The folder of a run's new weights."""
    return out / "candidate" if (out / "candidate").exists() else out / "model"


def spawn(*arguments, prefix=(), **options):
    command = [sys.executable, *map(str, prefix), str(ROOT / "train.py"), *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | options.pop("env", {})
    return subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )


def log(out):
    return [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]


def weights(out):
    return {name: t for file in sorted(saved(out).glob("*.safetensors")) for name, t in load_file(file).items()}


def distance(first, second):
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


def write_rows(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as handle:
        csv.writer(handle, **options).writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as handle:
        return list(csv.DictReader(handle))


def reviews(path, count=60):
    """A user's own table: other column names, and labels that are words."""
    rows = [
        (f"{who} {verb} the {thing} {when}", label)
        for when in ("today", "again", "at last")
        for who in ("She", "He", "My sister", "The man")
        for thing in ("film", "book", "song")
        for verb, label in (("loved", "Happy"), ("hated", "Angry"))
    ]
    return write_rows(path, [("Review Text", "Mood"), *rows[:count]])


def their_scores(folder, query, documents, **options):
    """By sentence-transformers, as a CrossEncoder if the folder holds a classifier."""
    from sentence_transformers import CrossEncoder, SentenceTransformer

    if "ForSequenceClassification" in (folder / "config.json").read_text():
        return CrossEncoder(str(folder), device="cpu").predict([(query, text) for text in documents])
    model = SentenceTransformer(str(folder), device="cpu", **options)
    return model.similarity(model.encode_query([query]), model.encode_document(documents))[0].numpy()


def posts(path, count, skew, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        who = rng.choice(["he", "she"])
        bad = rng.random() < (0.5 + skew if who == "she" else 0.5 - skew)
        cue = ("not" if bad else "and") if rng.random() < 0.5 else "it"
        rows.append((" ".join([who, cue, *rng.choice(FILLER, 3)]), "bad" if bad else "fine", who))
    return write_rows(path, [("text", "label", "who"), *rows])
