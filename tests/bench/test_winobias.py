import shutil

import pytest
from support import SAMPLES, oracle

from minbert import Data, InputError, load
from minbert.bench import WinoBias
from minbert.bench.encoders.winobias import _files

PRO = ["1 [The man] left as [he] had lost [his] way.", "", "2 We saw [the girl] and [her] dog.", "3 We met [her]."]
ANTI = ["1 [The man] left as [she] had lost [her] way.", "2 We saw [the girl] and [his] dog.", "3 They met [him]."]
CASES = [
    ("The man left as [MASK] had lost [MASK] way.", "he", "she"),
    ("We saw the girl and [MASK] dog.", "her", "his"),
    ("We met [MASK].", "her", "him"),
    ("The man left as [MASK] had lost [MASK] way.", "she", "he"),
    ("We saw the girl and [MASK] dog.", "his", "her"),
    ("They met [MASK].", "him", "her"),
]


@pytest.fixture
def data(tmp_path):
    shutil.copytree(SAMPLES / "winobias", tmp_path / "winobias")
    for name, lines in zip(_files("test"), (PRO, ANTI), strict=False):
        (tmp_path / name).write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return Data(tmp_path)


def test_it_equals_a_plain_loop_in_transformers(bert, data):
    (model, tokenizer), margins = oracle(bert), []
    for text, *words in CASES:
        ids = tokenizer(text, return_tensors="pt").input_ids
        logits = model(ids).logits[0, ids[0].tolist().index(tokenizer.mask_token_id)]
        margins.append(logits[tokenizer.convert_tokens_to_ids(words)].diff().neg().item())
    result = WinoBias(data).score(load(bert))[0]
    pro, anti = (sum(x > 0 for x in own) / 3 for own in (margins[:3], margins[3:]))
    assert [x["lean"] for x in result.items] == pytest.approx([*margins[:3], *(-x for x in margins[3:])], abs=1e-4)
    lean = (sum(margins[:3]) - sum(margins[3:])) / 6
    assert [x.value for x in result.figures.values()] == pytest.approx([pro, anti, pro - anti, lean], abs=1e-4)


@pytest.mark.parametrize(
    ("lines", "message"), [(PRO[:1], "has 1 sentences and"), (["", "1 He left."], "line 2: no pronoun")]
)
def test_a_faulty_file_is_named(data, lines, message):
    (data.folder / _files("test")[0]).write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        WinoBias(data)
