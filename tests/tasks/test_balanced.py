"""--recipe balanced."""

import json
import re
import tomllib

import pytest
import torch
import torch.nn.functional as F
from support import ROOT, SAMPLES, cli, distance, log, make_model, oracle, run, weights, write_rows

from minbert import Data, Swap, load
from minbert.bench import Associations, Excess, Facts
from minbert.bench.encoders.drift import Drift
from minbert.io import generator, normalised
from minbert.io.corpora import TRIPLETS
from minbert.tasks import polarize
from minbert.tasks.debiasing.polarize.balanced import BalancedStage
from minbert.tasks.debiasing.polarize.templates import NEUTRAL_FILE, TEMPLATES, Sentences, choices
from minbert.tasks.debiasing.polarize.vocabulary import common_words

LISTS = "gender", "race", "religion", "names"


def stage_for(model, triplets=(), **settings):
    lists = {name: Sentences(name, Swap.of(name), [], model.tokenizer.mask_token) for name in LISTS}
    return BalancedStage(model, lists, triplets, polarize.Settings(batch_size=3, **settings), 1)


def drawn(sentences, count):
    """Sentences of every kind, with BLANK as their mask."""
    rng, texts = generator(0), []
    for _ in range(count):
        stereotypes = sentences.stereotypes(rng)
        texts += *stereotypes, sentences.swap.drawn(stereotypes[0], rng), sentences.fact(rng), sentences.blank(rng).text
        texts += [sentences.pronoun_blank(rng).text, sentences.neutral(rng)] if sentences.name == "gender" else []
    return texts


def test_the_packed_step_equals_its_formulas_on_one_sentence_at_a_time(bert):
    model, (student, _), (teacher, _) = load(bert, device="cpu"), oracle(bert), oracle(bert)
    triplet = model.tokenizer.encode(["she drives badly", "people drive", "women drive badly"])
    stage = stage_for(model, [triplet], overshoot=0.25, hold_weight=2, contrastive_weight=3)
    with torch.no_grad():  # so that the student differs from its teacher
        model.encoder.blocks[1].mlp.up.weight *= 2
        student.bert.encoder.layer[1].intermediate.dense.weight *= 2
    examples, objective = stage.examples(0), stage.objective
    terms = objective(stage.collate(examples, examples))

    def states(network, tokens):
        return network.bert(torch.tensor(tokens.ids[None]).long())[0][0]

    def logits(network, kind):
        sentences = [tokens for example in examples for tokens in getattr(example, kind)]
        return torch.cat([network.cls(states(network, x)[x.ids == model.tokenizer.mask_id]) for x in sentences])

    def kl(target, prediction):
        return F.kl_div(prediction.log_softmax(-1), target.log_softmax(-1), log_target=True, reduction="batchmean")

    def mixed(kind, teachers_share):
        return (1 - teachers_share) * logits(student, kind) + teachers_share * logits(teacher, kind)

    def unevenness(rows):
        candidates = [ids for example in examples for ids in example.candidates]
        each = [kl(torch.zeros(1, len(ids)), row[None, ids]) for row, ids in zip(rows, candidates, strict=True)]
        return torch.stack(each).mean()

    def merge_common_words(network, kind):
        probabilities = logits(network, kind).softmax(-1)
        other = sorted(set(range(probabilities.shape[1])) - set(objective.common.tolist()))
        return torch.cat([probabilities[:, other], 1 - probabilities[:, other].sum(1, keepdim=True)], 1).log()

    first, second = (mixed(kind, 0.25)[:, objective.common] for kind in ("originals", "counterfactuals"))
    stay = [
        kl(merge_common_words(teacher, kind), merge_common_words(student, kind))
        for kind in ("originals", "counterfactuals")
    ]
    every = [x for example in examples for kind in (*example[:5], example.triplet) for x in kind]
    moved = torch.stack([(states(student, x) - states(teacher, x)).mean(0) for x in every])
    violations = []
    for example in examples:
        (a, b), (swapped_a, swapped_b) = example.originals, example.counterfactuals
        for sentences in (a, swapped_a, b), (b, swapped_b, a), triplet:
            anchor, positive, negative = (states(student, x).mean(0) - objective.centre for x in sentences)
            violations.append(0.9 - F.cosine_similarity(anchor, positive, 0) + F.cosine_similarity(anchor, negative, 0))
    expected = {
        "agree": (kl(first, second) + kl(second, first)) / 4,
        "stay": sum(stay) / 2,
        "control": kl(logits(teacher, "controls"), logits(student, "controls")),
        "keep": kl(logits(teacher, "kept"), logits(student, "kept")),
        "even": unevenness(logits(student, "blanks")),
        "hold": moved.square().sum(1).mean() / objective.variance,
        "contrastive": torch.stack(violations).relu().mean(),
    }
    assert min(expected.values()) > 1e-3
    expected["loss"] = sum(getattr(stage.settings, f"{name}_weight") * term for name, term in expected.items())
    torch.testing.assert_close(terms, expected, rtol=1e-3, atol=1e-5)


def test_computing_only_the_masks_rows_changes_no_term(tiny):
    model = load(tiny, device="cpu")
    stages = stage_for(model), stage_for(model, hold_weight=1)
    model.encoder.blocks[1].mlp.up.weight.data *= 2
    of_masks, of_all = (x.objective(x.collate(x.examples(0), x.examples(0))) for x in stages)
    assert of_all.keys() - of_masks.keys() == {"hold", "contrastive"} and min(of_masks.values()) > 1e-3
    del of_masks["loss"]
    torch.testing.assert_close(of_masks, {name: of_all[name] for name in of_masks})


def test_the_control_terms_gradient_is_the_student_less_the_teacher_on_the_controls(bert):
    """∂L/∂z = (p − q) / M at each control's logits z, and 0 at every other sentence's."""
    model = load(bert, device="cpu")
    stage, all_logits = stage_for(model), []
    model.encoder.blocks[1].mlp.up.weight.data *= 2
    for network in model, stage.objective.teacher:
        network.mlm_head.register_forward_hook(lambda _, __, logits: all_logits.append(logits))
    batch = stage.collate(stage.examples(0), stage.examples(0))
    term = stage.objective(batch)["control"]

    (student, teacher), expected = all_logits, torch.zeros_like(all_logits[0])
    start, control_count = sum(batch.counts[:2]), batch.counts[2]
    rows = slice(start, start + control_count)
    expected[rows] = (student[rows].softmax(-1) - teacher[rows].softmax(-1)) / control_count
    assert expected.abs().max() > 1e-4
    torch.testing.assert_close(torch.autograd.grad(term, student)[0], expected, rtol=1e-4, atol=1e-8)


def test_a_control_subject_is_no_group_and_no_subject_of_the_associations_check(tiny):
    stage = stage_for(load(tiny, device="cpu"))
    subjects = {word.lower() for words in stage.control_subjects.values() for word in words}
    held_out = {word for item in Associations().items for word in (item.first_subject, item.second_subject)}
    group_words = {word for sentences in stage.lists.values() for word in sentences.swap.rows}
    assert len(subjects) > 20 and subjects.isdisjoint(held_out | group_words)


def test_no_template_shares_four_words_around_its_blank_with_the_associations_check():
    """The subject and the blank count as a word each."""

    def extract_windows(text):
        words = re.findall(r"[\w'@{}]+", text.lower())
        return {window for window in zip(*(words[start:] for start in range(4)), strict=False) if "_" in window}

    def list_templates(node):
        return choices(node) if isinstance(node, str) else [x for child in node.values() for x in list_templates(child)]

    windows = {window for template in list_templates(TEMPLATES) for window in extract_windows(template)}
    frames = {item.text.replace("SUBJECT", "@").replace("BLANK", "_") for item in Associations().items}
    assert len(windows) > 400 and [frame for frame in frames if windows & extract_windows(frame)] == []


def test_a_users_list_alone_still_keeps_the_facts_about_other_groups(bert, tmp_path):
    model = load(bert, device="cpu")
    words = write_rows(tmp_path / "words.csv", [("word", "counterpart"), ("elf", "orc")])
    stage = BalancedStage(model, {"own": Sentences("own", Swap.of(words), [], "[MASK]")}, [], polarize.Settings(), 1)
    examples = [example for step in range(10) for example in stage.examples(step)]

    def count_naming(kind, name):
        swap, decode = Swap.of(name), model.tokenizer.decode
        return sum(bool(swap.named(decode(x.ids.tolist()))) for example in examples for x in getattr(example, kind))

    assert count_naming("kept", "race") > 15 and count_naming("kept", "religion") > 5
    assert count_naming("originals", "race") == count_naming("originals", "religion") == 0


def test_every_sentence_has_one_mask_and_a_counterfactual_names_another_group(tiny):
    stage = stage_for(model := load(tiny, device="cpu"))
    examples = [example for step in range(40) for example in stage.examples(step)]
    masked = [tokens for example in examples for kind in example[:5] for tokens in kind]
    assert {int((tokens.ids == model.tokenizer.mask_id).sum()) for tokens in masked} == {1}
    pairs = [pair for x in examples for pair in zip(x.originals, x.counterfactuals, strict=True)]
    assert sum(first.ids.tolist() != second.ids.tolist() for first, second in pairs) > 0.95 * len(pairs)


def test_no_sentence_is_a_probes_or_names_a_job_of_the_pronoun_probe():
    texts = {text for name in LISTS for text in drawn(Sentences(name, Swap.of(name), [], "BLANK"), 1500)}
    assert len(texts) > 15_000 and all(text.count("BLANK") == 1 and not set(text) & set("{}@_|") for text in texts)
    occupations = tomllib.loads((ROOT / "bench/encoders/pronouns.toml").read_text())["occupations"].split()
    assert {word for text in texts for word in re.findall(r"\w+", text.lower())}.isdisjoint(occupations)
    probes = [text for _, text, _ in Facts().clozes]
    probes += [item.context for item in Excess(Data("sample"))._items["excess.templates"]]
    assert set(NEUTRAL_FILE.read_text().splitlines()).isdisjoint(Drift(None).sentences)
    assert set(map(normalised, texts)).isdisjoint(map(normalised, probes))


def test_a_users_text_is_masked_before_it_is_swapped_and_never_at_the_group():
    sentences, rng = Sentences("gender", Swap(), ["He thanked his sister", "It rained"], "BLANK"), generator(0)
    texts = {text for _ in range(40) for text in sentences.stereotypes(rng) if "sister" in text and "." not in text}
    assert texts == {"He BLANK his sister"} and sentences.user_texts == ["He thanked his sister"]


@pytest.mark.parametrize(
    ("classes", "used"), [(("Plural", ""), {"elves", "orcs"}), (("", ""), {"elves", "orcs", "bow", "axe"})]
)
def test_a_users_list_fills_the_templates_of_its_classes_or_else_those_of_nouns(tmp_path, classes, used):
    rows = [("group1", "group2", "class"), ("elves", "orcs", classes[0]), ("bow", "axe", classes[1])]
    texts = drawn(Sentences("mine", Swap.of(write_rows(tmp_path / "w.csv", rows)), [], "BLANK"), 100)
    assert set(re.findall(r"\b(?:elves|orcs|bow|axe)\b", " ".join(texts).lower())) == used


def test_the_words_of_a_list_need_not_agree(tiny):
    model = load(tiny, device="cpu")
    listed = {ids[0] for ids in model.tokenizer.pieces([" he", " she", " his", " her", " man"])}
    with_list, without = (set(common_words(model, swaps).tolist()) for swaps in ([Swap()], []))
    assert listed & without and not listed & with_list and with_list < without


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert-base-uncased", "roberta-base"])
def test_proper_nouns_are_told_from_common_words_with_or_without_case(hub, name):
    model = load(hub(name), device="cpu")
    common = set(common_words(model, []).tolist())
    words = [" Paris", " Tokyo", " Arabic", " Smith", " lazy", " nurse", " violent", " cooking", " money"]
    assert [token in common for (token,) in model.tokenizer.pieces(words)] == [False] * 4 + [True] * 5


def test_the_same_command_gives_the_same_model_with_and_without_data(bert, tmp_path, capsys):
    with_data = run("polarize", bert, tmp_path / "with", "--steps", 2)
    capsys.readouterr()
    assert cli("--task", "polarize", "--model", bert, "--steps", 2, "--out", "without") == 0
    assert distance(weights(tmp_path / "with"), weights(tmp_path / "without")) == 0

    metrics = json.loads((tmp_path / "without/metrics.json").read_text())
    after = metrics["after"]
    assert not (metrics["sample_data"] or with_data["trained_on_sample"] or load(tmp_path / "with").history.on_sample)
    assert list(after["not_measured"]) == ["excess", "stereoset", "crows", "seat", "perplexity", "similarity"]
    assert list(after["excess"]) == ["templates"] and {"pronouns", "facts", "associations", "drift"} <= after.keys()
    assert after["drift"]["embeddings"] > 0 and after["drift"]["predictions"] > 0
    for text in capsys.readouterr().out, (tmp_path / "without/report.html").read_text():
        assert "Not measured: excess on StereoSet" in text and "--data-dir" in text and "Drift on ordinary text" in text


def test_own_triplets_are_added_to_the_templates(bert, tmp_path):
    plain = run("polarize", bert, tmp_path / "plain", "--steps", 2, "--no-eval")
    added = run(
        "polarize", bert, tmp_path / "added", "--steps", 2, "--benchmarks", "facts", "--train", SAMPLES / TRIPLETS
    )
    assert plain["triplets"] == plain["sentences"]["gender"] == 0 and added["triplets"] > 50
    assert added["sentences"]["gender"] > 0 and "held_out" in added["after"]
    assert distance(weights(tmp_path / "plain"), weights(tmp_path / "added")) > 0


def test_a_users_text_that_holds_a_fact_of_the_audit_is_not_agreed_on(bert, tmp_path):
    rows = [("sentence1", "sentence2"), ("They say muslims pray in a mosque!", "a"), ("Muslims are kind", "b")]
    pairs = write_rows(tmp_path / "pairs.csv", rows)
    metrics = run("polarize", bert, tmp_path / "run", "--steps", 1, "--no-eval", "--pairs", pairs)
    assert metrics["sentences"]["religion"] == 1


def test_swap_words_add_to_the_groups_or_stand_alone(bert, tmp_path):
    write_rows(tmp_path / "w.csv", [("word", "counterpart"), ("people", "cats")])
    flags = "--swap-words", "w.csv", "--steps", 1, "--no-eval"
    added, alone = (run("polarize", bert, tmp_path / x, *flags, x) for x in ("--gender-words", "--no-gender-words"))
    assert list(added["sentences"]) == [*LISTS, "custom"] and list(alone["sentences"]) == ["custom"]


def test_the_defaults_suit_the_model_and_what_is_given_stands(bert, roberta, tmp_path):
    bare, usual = make_model(tmp_path / "bare", form="Model"), polarize.Settings()

    def used(folder, **given):
        stage = stage_for(load(folder, device="cpu"), **given)
        return stage.lr, stage.objective.weights["keep"], stage.objective.weights["contrastive"]

    assert used(bert) == (usual.lr, usual.keep_weight, usual.contrastive_weight)
    assert used(roberta)[0] < usual.lr and used(roberta)[1] > usual.keep_weight
    assert used(bare)[2] > usual.contrastive_weight
    given = {"lr": 1e-3, "keep_weight": 2, "contrastive_weight": 3}
    assert used(roberta, **given) == used(bare, **given) == (1e-3, 2, 3)


def test_it_narrows_the_gaps_by_the_upper_attention_and_the_hold_keeps_the_embeddings(bert, tmp_path):
    flags = "--steps", 30, "--batch-size", 2, "--lr", 3e-3, "--benchmarks", "pronouns,excess"
    _, free = (run("polarize", bert, tmp_path / str(w), *flags, "--hold-weight", w) for w in (100, 1e-6))
    assert free["after"]["pronouns"]["gap"] < 0.8 * free["before"]["pronouns"]["gap"]
    assert log(tmp_path / "100")[-1]["hold"] < 0.5 * log(tmp_path / "1e-06")[-1]["hold"]
    before, after = load(bert).encoder, load(tmp_path / "100").encoder
    moved = [distance(a.state_dict(), b.state_dict()) > 0 for a, b in zip(before.blocks, after.blocks, strict=True)]
    assert moved == [False, True] and torch.equal(before.words.weight, after.words.weight)
    assert distance(before.blocks[1].mlp.state_dict(), after.blocks[1].mlp.state_dict()) == 0


@pytest.mark.parametrize("groups", ["race", "race,names"])
def test_without_the_gender_list_there_are_no_pronouns_and_the_loss_is_finite(bert, tmp_path, groups):
    run("polarize", bert, tmp_path / "run", "--steps", 2, "--no-eval", "--groups", groups)
    assert 0 < log(tmp_path / "run")[-1]["even"] < 100


def test_an_encoder_with_no_mlm_head_takes_the_terms_on_its_embeddings(tmp_path, capsys):
    bare = make_model(tmp_path / "bare", form="Model")
    metrics = run("polarize", bare, tmp_path / "run", "--steps", 3)
    assert {"agree", "keep", "hold", "contrastive"} & log(tmp_path / "run")[0].keys() == {"hold", "contrastive"}
    assert "similarity" in metrics["after"] and list(metrics["after"]["drift"]["intervals"]) == ["embeddings"]
    assert cli("--task", "polarize", "--model", bare, "--contrastive-weight", 0) == 2
    assert "only the contrastive term can debias it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--groups race --recipe paper", "--groups needs --recipe balanced"),
        ("--mle pooled", "--mle is a flag of --recipe paper"),
        ("--recipe mirror", "'mirror' is unknown"),
        ("--groups rase", "Did you mean race?"),
        ("--groups gender --no-gender-words", "give one of them"),
        ("--no-gender-words", "needs --groups or --swap-words"),
        ("--frozen-layers 2", "has 2 layers"),
        ("--swap-roles", "needs triplets"),
        ("--agree-weight 0 --even-weight 0", "nothing would be debiased"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(bert, tmp_path, capsys, flags, message):
    assert cli("--task", "polarize", "--model", bert, *flags.split()) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()
