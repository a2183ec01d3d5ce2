import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import TEXTS, oracle, padded

from minbert import load, pack
from minbert.checkpoint import weights
from minbert.encoder import attention
from minbert.fast.dropout import Dropout, dropout
from minbert.heads import mean_pool
from minbert.tokenizer import Tokens


def random_sentences(rng, count, longest=40):
    lengths = [rng.randint(1, longest) for _ in range(count)]
    return [Tokens(np.array([rng.randrange(5, 300) for _ in range(n)], np.int32), rng.randrange(n)) for n in lengths]


def test_every_gradient_matches_transformers(tiny):
    ours, (theirs, _) = load(tiny, device="cpu").double(), oracle(tiny)
    sentences = ours.tokenizer.encode(TEXTS) + ours.tokenizer.encode(TEXTS, TEXTS[::-1])
    batch, inputs = pack(sentences), padded(sentences, ours.config.pad_token_id)
    logits = ours.vocabulary_logits(ours.encoder(batch))
    expected = theirs.double()(**inputs).logits[inputs["attention_mask"].bool()]
    torch.testing.assert_close(logits, expected)

    for values in logits, expected:
        F.cross_entropy(values, batch.ids.roll(1)).backward()
    gradients = weights.to_stored({n: p.grad for n, p in ours.named_parameters()}, ours.config, prefixed=True)
    for name, parameter in theirs.named_parameters():
        torch.testing.assert_close(gradients[name], parameter.grad, msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert-base-uncased", "roberta-base"])
@torch.no_grad()
def test_real_models_match_transformers(hub, name):
    ours, (theirs, tokenizer) = load(hub(name), device="cpu"), oracle(hub(name))
    long = " ".join(TEXTS * 20)
    for texts in [TEXTS], [TEXTS, TEXTS[::-1]], [[long, "Short."]], [[long], [long]]:
        inputs = tokenizer(*texts, padding=True, truncation=True, max_length=512, return_tensors="pt")
        real, batch = inputs["attention_mask"].bool(), pack(ours.tokenizer.encode(*texts))
        assert batch.ids.tolist() == inputs["input_ids"][real].tolist()
        states, expected = ours.encoder(batch), theirs(**inputs, output_hidden_states=True)
        torch.testing.assert_close(states, expected.hidden_states[-1][real], atol=1e-4, rtol=0)
        assert (ours.vocabulary_logits(states) - expected.logits[real]).abs().max() <= 1e-4
    assert len(batch.ids) == 512


@pytest.mark.parametrize("seed", range(10))
def test_a_sentence_does_not_depend_on_its_neighbours(tiny, seed):
    rng, encoder = random.Random(seed), load(tiny, device="cpu").encoder.double()
    sentences = random_sentences(rng, rng.randint(1, 20))
    batch = pack(sentences, round_up=seed % 2 == 1)
    states, alone = encoder(batch), [encoder(pack([sentence])) for sentence in sentences]
    torch.testing.assert_close(states[: batch.offsets[-1]], torch.cat(alone))
    torch.testing.assert_close(mean_pool(states, batch), torch.stack([x.mean(0) for x in alone]))


def test_no_padding_reaches_a_linear_layer(bert, monkeypatch):
    model, seen, linear = load(bert, device="cpu"), [], F.linear
    monkeypatch.setattr(F, "linear", lambda x, *rest: seen.append(x.shape[:-1].numel()) or linear(x, *rest))
    sentences = model.tokenizer.encode(TEXTS)
    model.encoder(batch := pack(sentences))
    tokens = sum(len(x.ids) for x in sentences)
    assert seen == [tokens] * 4 * model.config.num_hidden_layers and batch.owners.numel() > tokens


def gradients(encoder, compute):
    encoder.zero_grad()
    torch.manual_seed(1)
    (compute() * torch.arange(32)).square().sum().backward()
    return [parameter.grad.clone() for parameter in encoder.parameters()]


def test_chosen_rows_and_filler_change_no_gradient(bert):
    encoder, sentences = load(bert, device="cpu").encoder.double(), random_sentences(random.Random(0), 9)
    batch, rounded = pack(sentences), pack(sentences, round_up=True)
    rows = batch.offsets[:-1]
    assert len(rounded.ids) > len(batch.ids)
    plain = gradients(encoder, lambda: encoder(batch)[rows])
    torch.testing.assert_close(gradients(encoder, lambda: encoder(batch, rows)), plain)
    torch.testing.assert_close(gradients(encoder, lambda: encoder(rounded, rows)), plain)


def test_activation_checkpointing_repeats_the_dropout_masks(bert):
    encoder, batch = load(bert, device="cpu").encoder.train(), pack(random_sentences(random.Random(0), 9))
    plain = gradients(encoder, lambda: encoder(batch))
    encoder.checkpoint_activations = True
    torch.testing.assert_close(gradients(encoder, lambda: encoder(batch)), plain, atol=0, rtol=0)


def test_token_counts_round_to_few_sizes():
    sizes = {n: len(pack([Tokens(np.zeros(n, np.int32))], round_up=True).ids) for n in range(128, 2049, 3)}
    assert len({size for n, size in sizes.items() if n > 512}) == 16
    assert all(n <= size <= n * 1.125 for n, size in sizes.items())


@pytest.mark.parametrize("p", [0.1, 0.3])
def test_dropout_has_the_statistics_of_the_plain_one(p):
    x = torch.ones(1001, 999, requires_grad=True)
    y = dropout(x, p)
    y.sum().backward()
    dropped = (y == 0).float().flatten()
    assert dropped.mean().item() == pytest.approx(p, abs=0.002)
    assert y.max().item() == pytest.approx(1 / (1 - p), rel=1e-4)
    assert (dropped[1:] * dropped[:-1]).mean().item() == pytest.approx(p * p, abs=0.002)  # neighbours share a draw
    torch.testing.assert_close(x.grad, y.detach())
    assert not torch.equal(y, dropout(x, p))


def test_written_out_attention_equals_the_fused_kernel():
    q, k, v = torch.randn(3, 2, 4, 7, 8)
    mask = torch.zeros(2, 1, 7, 7).masked_fill(torch.ones(7, 7).triu(1).bool(), -torch.inf)
    torch.testing.assert_close(attention(q, k, v, mask, Dropout(1e-9)), attention(q, k, v, mask, Dropout(0)))
