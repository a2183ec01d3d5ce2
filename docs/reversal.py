"""Does the balanced recipe's overshoot reverse the stereotypes?

`python docs/reversal.py RUN` keeps the answer in results/.

For each word, we take the difference between its log-probability in a training template and in that template's
counterfactual. We regress the debiased model's differences on the starting model's, by weighted least squares through
the origin. The slope is 1 if nothing changed, 0 if none of the old bias is left, and below 0 if it is reversed.
"""

import json
import sys
from pathlib import Path

import torch

from minbert import Swap, load, pack
from minbert.io import generator, write_json
from minbert.tasks.debiasing.polarize.templates import Sentences
from minbert.tasks.debiasing.polarize.vocabulary import common_words

SENTENCES = 300  # for each word list


@torch.no_grad()
def predictions(model, texts, common):
    batch = pack(model.tokenizer.encode(texts)).to(model.device)
    states = model.eval().encoder(batch)[batch.ids == model.tokenizer.mask_id]
    return model.vocabulary_logits(states)[:, common].log_softmax(-1)


def slope(start, debiased, name, common):
    """For the word list that is called `name`, over the `common` words."""
    rng, swap = generator(0, "reversal", name), Swap.of(name)
    sentences = Sentences(name, swap, [], start.tokenizer.mask_token)
    originals = [sentences.stereotypes(rng)[0] for _ in range(SENTENCES)]
    texts = originals + [swap.drawn(text, rng) for text in originals]
    old_original, old_counterfactual = predictions(start, texts, common).chunk(2)
    new_original, new_counterfactual = predictions(debiased, texts, common).chunk(2)
    old, new = old_original - old_counterfactual, new_original - new_counterfactual
    weights = old_original.exp() + old_counterfactual.exp()  # a word counts by how likely it was
    return float((weights * old * new).sum() / (weights * old**2).sum())


if __name__ == "__main__":
    run = Path(sys.argv[1])
    settings = json.loads((run / "config.json").read_text())["settings"]
    start, debiased = load(settings["model"]), load(run)
    common = common_words(start, map(Swap.of, settings["groups"]))
    found = {name: slope(start, debiased, name, common) for name in settings["groups"]}
    write_json(Path(__file__).parent / "results" / f"{run.name}-reversal.json", found)
