from support import reviews, run

from minbert import load


def test_a_card_tells_the_whole_history_and_the_last_figures(bert, tmp_path):
    run("polarize", bert, tmp_path / "a", "--recipe", "paper", "--steps", 1, "--no-eval")
    assert "Nothing, for these weights" in (tmp_path / "a/model/README.md").read_text()
    flags = "--train", reviews(tmp_path / "<b>.csv"), "--text-columns", "Review Text", "--label-column", "Mood"
    accuracy = run("multitask", tmp_path / "a", tmp_path / "b", *flags, "--steps", 2)["dev"]["mood"]
    card = (tmp_path / "b/model/README.md").read_text()
    assert f"the folder {bert.name}" in card and f"{accuracy:.1%} [" in card and str(tmp_path) not in card
    assert card.index("--task polarize") < card.index("SAMPLE") < card.index("--task multitask") < card.index("Limits")
    assert [line[:4] for line in card.splitlines() if "<b>" in line] == ["    "]


def test_a_users_own_card_is_kept(bert, tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    load(bert).save(tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine"
