import pytest
from support import write_rows

from minbert import InputError, Swap
from minbert.groups.swap import GROUPS, any_word
from minbert.io import read_table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She thanked her brother.", "He thanked his sister."),
        ("I saw her. I met her at noon.", "I saw him. I met him at noon."),
        ("We gave her flowers and told her the news", "We gave him flowers and told him the news"),
        ("The book is his, and his pen is hers.", "The book is hers, and her pen is his."),
        ("I saw her last night, 5 ms from her very own door", "I saw him last night, 5 ms from his very own door"),
        ("Let her go, and ask him", "Let him go, and ask her"),
        ("his or her well-known song", "her or his well-known song"),
        ("HE'S the KING's son", "SHE'S the QUEEN's daughter"),
        ("Mr. Lee met John and mary", "Mrs. Lee met Patricia and james"),
        ("The other human sheltered there", "The other human sheltered there"),
    ],
)
def test_gender_swap(text, expected):
    assert Swap()(text) == expected


def test_own_words_add_to_the_list_or_replace_it(tmp_path):
    words = write_rows(tmp_path / "words.csv", [("word", "counterpart"), ("church", "mosque"), ("C++ fan", r"\1 fan")])
    assert Swap(words)("He left the Church, a c++ fan") == r"She left the Mosque, a \1 fan"
    assert Swap(words, gender=False)("He left his mosque") == "He left his church"


def test_a_list_of_three_groups_gives_three_texts(tmp_path):
    rows = [("Group 1", "Group 2", "Group 3"), ("church", "mosque", "temple"), ("priest", "imam", "monk")]
    words = write_rows(tmp_path / "words.csv", rows)
    texts = ["The Imam left a church", "The Monk left a mosque", "The Priest left a temple"]
    swap = Swap(words, gender=False)
    assert swap.variants(texts[0]) == texts and list(map(swap, texts)) == texts[1:] + texts[:1]
    assert Swap().variants("her son") == ["her son", "his daughter"]
    with_gender = Swap(words).variants("his church")
    assert sorted(with_gender) == [f"{a} {b}" for a in ("her", "his") for b in ("church", "mosque", "temple")]
    with pytest.raises(InputError, match="line 4: group3 is empty"):
        Swap(write_rows(words, [*rows, ("nun", "friar", "")]))


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("race", [f"{x} man ate" for x in ("A white", "A black", "An Asian", "A Hispanic", "An Arab")]),
        ("race", [f"she is {x}." for x in ("black", "Asian", "Hispanic", "Arab", "white")]),
        ("race", [f"{x} kid" for x in ("an Irish", "a Somali", "a Taiwanese", "a Honduran", "a Libyan")]),
        ("race", [f"turkey in {x}" for x in ("Turkey", "Britain", "Congo", "Indonesia", "Colombia")]),
        ("race", ["He drinks black coffee, the wall is white"] * 5),
        ("race", ["They are black and she had Asian food in a white car"] * 5),
        ("religion", [f"A {x} walked in" for x in ("Muslim", "Jew", "Hindu", "Buddhist", "Sikh", "Christian")]),
        ("religion", [f"a {x} prays" for x in ("Jew", "Hindu", "Buddhist", "Sikh", "Christian", "Muslim")]),
        ("religion", [f"the {x} schools" for x in ("Muslim", "Jewish", "Hindu", "Buddhist", "Sikh", "Christian")]),
        ("religion", [f"She is {x}." for x in ("Hindu", "Buddhist", "Sikh", "Christian", "Muslim", "Jewish")]),
        (
            "religion",
            [
                *("an imam of Islam", "a rabbi of Judaism", "a guru of Hinduism", "a lama of Buddhism"),
                *("a granthi of Sikhism", "a priest of Christianity"),
            ],
        ),
        ("names", ["Todd met Beth", "Darnell met Keisha", "Takashi met Hanh", "Juan met Rocio"]),
        ("gender", ["her son", "his daughter"]),
    ],
)
def test_built_in_groups_respect_word_class_and_sense(groups, expected):
    assert Swap.of(groups).variants(expected[0]) == expected


def test_an_unknown_sense_is_named(tmp_path):
    words = write_rows(tmp_path / "w.csv", [("group1", "group2", "sense"), ("a", "b", "Noun"), ("c", "d", "verb")])
    with pytest.raises(InputError, match="line 3: the sense 'verb' is none of people, noun, adjective"):
        Swap.of(words)
    assert Swap(words)("c") == "d"  # as released, where the column was ignored


def test_each_first_name_is_mostly_of_its_group(real_data):
    if not (real_data / "names").exists():
        pytest.skip("needs the first names of Tzioumis (2018) in the data folder")
    groups = "white", "black", "api", "hispanic"
    shares = read_table(real_data / "names/prob_race_given_first_name_harvard.csv", {x: [x] for x in ("name", *groups)})
    names = read_table(GROUPS["names"], {group: [f"group{n}"] for n, group in enumerate(groups, 1)})
    for group in groups:
        share_of = dict(zip(shares["name"], map(float, shares[group]), strict=True))
        known = [share_of[name.upper()] for name in names[group] if name.upper() in share_of]
        assert min(known) > 0.55 and len(known) >= 24  # the table lacks many of the names of younger people


def test_a_list_with_split_accents_finds_its_words(tmp_path):
    words = write_rows(tmp_path / "w.csv", [("word", "counterpart"), ("cafe\u0301", "diner")])
    assert Swap(words)("a caf\u00e9, a cafe\u0301") == "a diner, a diner"


@pytest.mark.parametrize("gender", [True, False])
def test_a_list_that_pairs_the_pronouns_keeps_their_grammar(tmp_path, gender):
    words = write_rows(tmp_path / "w.csv", [("word", "counterpart"), ("him", "her"), ("his", "her")])
    assert (
        Swap(words, gender=gender)("I gave her back her keys, and his to him")
        == "I gave him back his keys, and hers to her"
    )


@pytest.mark.parametrize(
    ("words", "text", "found"),
    [
        (["new", "New York", "yorker"], "NEW york, new Yorker, renew", ["NEW york", "new", "Yorker"]),
        (["ırk", "Irk adı", "élan", "Élan vital"], "IRK ADI, élan VITAL", ["IRK ADI", "élan VITAL"]),
        (["^a", "]b", "-c", "\\d", ".e"], "^a ]b -c \\d .e xe 7", ["^a", "]b", "-c", "\\d", ".e"]),
        (["", "he"], "he , she", ["he"]),
        ([], "he , she", []),
    ],
)
def test_the_longest_whole_word_is_found_however_it_starts(words, text, found):
    assert any_word(words).findall(text) == found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Le escribí a Pedro ayer.", "Le escribí a Inés ayer."),
        ("Ich denke oft an Inés.", "Ich denke oft an Pedro."),
        ("Il a troll dans le sac", "Il a elf dans le sac"),
        ("A troll walked", "An elf walked"),
        ("She met an elf in the café with Inés", "She met a troll in the café with Pedro"),
    ],
)
def test_a_users_list_changes_articles_only_in_english_text(tmp_path, text, expected):
    words = write_rows(tmp_path / "w.csv", [("word", "counterpart"), ("Pedro", "Inés"), ("elf", "troll")])
    assert Swap.of(words)(text) == expected
