import csv
import gzip
import io
import json
import random
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from minbert import InputError
from minbert.io import UserFile, records, tables
from minbert.io import text as decoding
from minbert.io.tables import Lists, NoHeader, as_class, read_rows, read_table

COLUMNS = {"text": ["text"], "label": ["label"]}
PIECES = ["NA", "null", "café", "a,b", "x;y", "tab\there", '"quoted"', 'it"s', "two\nlines", "=1+1", "€5", "|", "word"]


def read(tmp_path, content, columns=COLUMNS):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, columns)


def delimited(rng, rows):
    delimiter, newline = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    names = {"text": rng.choice(["text", "Text", " TEXT "]), "label": rng.choice(["label", "Label"]), "x": "extra"}
    order, index, text = rng.sample(list(names), 3), rng.random() < 0.5, io.StringIO()
    text.write(rng.choice(["", f"sep={delimiter}\n", "Exported on Monday\n\n", "Text\n", f"Label{delimiter * 2}\n"]))
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=quoting)
    writer.writerow([""] * index + [names[key] for key in order])
    for number, row in enumerate(rows):
        writer.writerow([number] * index + [row.get(key, "-") for key in order])
        text.write(rng.choice(["", "", "\n", delimiter * 2 + "\n"]))
    return text.getvalue().replace("\n", newline)


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Part {number + 1}", number)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "s"  # typed as text, and no formula
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def any_table(rng):
    texts = [" ".join(rng.choices(PIECES, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 8))] + ['say "hi"']
    rows = [{"text": text, "label": str(rng.randrange(3))} for text in texts]
    form = rng.choice(["delimited"] * 4 + ["json", "lines", "parquet", "workbook"])
    if form == "workbook":
        title = rng.choice([[], [["Export"], []]])
        content = workbook([*title, ["Label", "text"], *([int(row["label"]), row["text"]] for row in rows)])
    elif form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer := io.BytesIO())
        content = buffer.getvalue()
    else:
        as_json = [json.dumps(row, ensure_ascii=False) for row in rows]
        text = {"json": f"[{', '.join(as_json)}]", "lines": "\n".join(as_json)}.get(form) or delimited(rng, rows)
        content = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]))
    return rows, gzip.compress(content) if rng.random() < 0.3 else content


@pytest.mark.parametrize("seed", range(300))
def test_what_is_written_in_any_form_reads_back(tmp_path, seed):
    rows, content = any_table(random.Random(seed))
    assert read(tmp_path, content).columns == {key: [row[key] for row in rows] for key in COLUMNS}


@pytest.mark.parametrize("seed", range(10))
def test_a_mangled_file_gives_rows_or_an_input_error(tmp_path, seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(60):
        content = bytearray(any_table(rng)[1])
        for _ in range(rng.randint(1, 4)):
            at, bits = rng.randrange(len(content) + 1), [b"", rng.randbytes(1), *(bytes([x]) for x in b'",;\t\r\n{[\0')]
            content[at : at + rng.choice([0, 1, 1, 9, 999])] = rng.choice(bits)
        try:
            outcomes.add(len(read(tmp_path, bytes(content), rng.choice([COLUMNS, {"text": ["1"]}]))) > 0)
        except InputError as error:
            outcomes.add("table.csv" in str(error) and "named")
    assert outcomes == {True, "named"}


def test_a_sheet_can_be_named(tmp_path, capsys):
    (path := tmp_path / "b.xlsx").write_bytes(
        workbook([["text", "label"], ["a", 1.0]], [["text", "label"], ["b"], ["c", 2]])
    )
    assert read_table(path, COLUMNS).columns == {"text": ["a"], "label": ["1"]}
    assert "reading the first sheet, Part 1" in capsys.readouterr().err
    second = read_table(UserFile(path, None, "part 2"), COLUMNS)
    assert (second["text"], second.places, second.skipped) == (["c"], ["line 3"], 1)
    with pytest.raises(InputError, match=r"has no sheet 'x'. It has: Part 1, Part 2"):
        read_table(UserFile(path, None, "x"), COLUMNS)


TEXT = {"text": ["text"]}
WORDS = {"word": ["word", "a", "male"], "counterpart": ["counterpart", "b", "female"]}


@pytest.mark.parametrize(
    ("content", "columns", "expected"),
    [
        ("Text\n\nid,text\n1,hi\n", TEXT, ["hi"]),
        ("Text,\n,\nname,text\na,x\nb,y\nc,z\n", TEXT, ["x", "y", "z"]),
        (",text\n0,hi\n1,text\n2,ho\n", TEXT, ["hi", "text", "ho"]),
        ("text\nsend a note, text\nfine\n", TEXT, ["send a note, text", "fine"]),
        ("Male, female\nword,counterpart\nboar,sow\n", WORDS, ["boar"]),
        ("word,counterpart\nmale,female\n", WORDS, ["male"]),
        ("Cafe\u0301,It’s\nx,y\n", {"a": ["café"], "b": ["it's"]}, ["x"]),
        ('text\rone\r"two\rlines, ""so"""\r', TEXT, ["one", 'two\nlines, "so"']),
        ("a b\t2\nc, d\t1\n", {"text": ["1"], "label": ["2"]}, ["a b", "c, d"]),
        ("text,label\na,2\n", {"text": ["1"], "label": ["2"]}, ["a"]),
        ("0,1\na,b\n", {"text": ["1"]}, ["b"]),
        ("Author,Ann\n\nname,text\na,x\n", TEXT, ["x"]),
        ("good,1\nbad,0\n", {"text": ["1"]}, ["good", "bad"]),
        ("2021,2020\na,b\n", {"text": ["2020"]}, ["b"]),
        ('{"version": 1,\n"data": [\n{"text": "a"}\n]}', TEXT, ["a"]),
        ('{"text": "a"}\n{"text": "b", "label": 1}\n', COLUMNS, ["b"]),
    ],
)
def test_the_header_is_found(tmp_path, content, columns, expected):
    assert read(tmp_path, content, columns)[next(iter(columns))] == expected


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("boar,sow\nmale,female\nram,ewe\n", WORDS, "line 2: this could be the header, or a row"),
        ("1,hello\n2,text\n3,bye\n", TEXT, "line 2: this could be the header"),
        ("a\nb\nc\ntext\nd\n", TEXT, "line 4: this could be the header"),
        ("Text\nname,text\na,x\n", TEXT, "line 2: this could be the header"),
        ("text," + "x," * 100_000 + "\n", TEXT, "line 1: more than the limit of 100,000 columns"),
        (json.dumps([dict.fromkeys(range(100_001))]), TEXT, "record 1: more than the limit of 100,000 columns"),
    ],
    ids=range(6),
)
def test_a_doubtful_header_is_refused(tmp_path, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, columns)


def test_a_missing_header_is_told_from_a_missing_column(tmp_path):
    with pytest.raises(NoHeader, match="seems to have no header"):
        read(tmp_path, "fine\tgood\nnice\tgood\n")
    with pytest.raises(InputError, match=r"Found: 'body', 'mood'$"):
        read(tmp_path, "body\tmood\nnice\tgood\n")


def test_a_json_document_over_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_DOCUMENT", 20)
    (path := tmp_path / "t.json").write_bytes(b'[\n{"text": "a"},\n{"text": "b"},\n' + b" " * 100_000 + b"\n\0")
    with pytest.raises(InputError, match="larger than the limit of 20 bytes for a JSON document"):
        list(read_rows(path, TEXT))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("last", ["café", "É"])
@pytest.mark.parametrize("rows", [0, 60_000])
def test_the_encoding_may_show_only_at_the_very_end(tmp_path, encoding, last, rows):
    assert read(tmp_path, ("label,text\n" + "1,a\n" * rows + f"1,{last}").encode(encoding))["text"][-1] == last


@pytest.mark.parametrize(("encoding", "word"), [("cp1251", "Привет"), ("shift_jis", "日本語"), ("utf-8", "é")])
@pytest.mark.parametrize("form", ["text,label\n{},1\n", '[{{"text": "{}", "label": 1}}]'])
def test_any_other_encoding_can_be_named(tmp_path, encoding, word, form):
    (tmp_path / "t").write_bytes(form.format(word).encode(encoding))
    assert read_table(UserFile(tmp_path / "t", encoding), COLUMNS)["text"] == [word]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["Привет Привет", "a 😀 😀"])
def test_wide_encodings_with_other_scripts(tmp_path, encoding, text):
    assert read(tmp_path, f"text,label\n{text},1\n".encode(encoding))["text"] == [text]


def test_a_one_byte_encoding_is_not_assumed_in_silence(tmp_path, capsys):
    read(tmp_path, "text,label\nПривет,1\n".encode("cp1251"))
    assert "read as Windows-1252. If it is something else, give --encoding" in capsys.readouterr().err


def test_mixed_encodings_are_not_read_in_silence(tmp_path, capsys):
    read(tmp_path, "text,label\ncafé,1\n".encode() + "thé,1\n".encode("cp1252"))
    assert "read as Windows-1252" in capsys.readouterr().err


@pytest.mark.parametrize("table", ["text,label\n---,0\nyes,1\n", "text\n---\nyes\n", "text|label\n---|0\nyes|1\n"])
def test_a_row_of_dashes_is_text(tmp_path, table):
    assert read(tmp_path, table, TEXT)["text"] == ["---", "yes"]


@pytest.mark.parametrize("delimiter", [" ", "   ", "\t", ","])
@pytest.mark.parametrize("first", ["q1 0 d|7 2", "1 0 3 2", "1 2 3 4"])
def test_trec_qrels_are_read_by_position(tmp_path, delimiter, first):
    rows = [first.split(), ["q2", "0", "d8", "1"], ["1", "2", "3", "4"]]
    content = "".join(delimiter.join(row) + "\n" for row in rows)
    table = read(tmp_path, content, {name: [name] for name in "1234"})
    assert list(map(list, zip(*table.columns.values(), strict=True))) == rows


def test_spaces_do_not_split_a_text_that_is_read_by_position(tmp_path):
    assert read(tmp_path, "good film\nbad film\n", {"text": ["1"]})["text"] == ["good film", "bad film"]
    with pytest.raises(InputError, match="no column named '2'"):
        read(tmp_path, "good film\nbad film\n", {"text": ["1"], "label": ["2"]})


def test_a_repeated_header_is_skipped(tmp_path):
    table = read(tmp_path, "text, label \na,1\n\ufefftext, label \nb,0\n")
    assert (table["text"], table.places) == (["a", "b"], ["line 2", "line 4"])


@pytest.mark.parametrize("collection", [list, tuple, set, frozenset])
def test_in_memory_collections_are_lists(collection):
    rows = records.in_memory("rows", {"group": [collection("abc"), collection()]})
    assert read_table(rows, {"group": Lists(["group"])})["group"] == ['["a", "b", "c"]', "[]"]
    assert records.as_text(collection("abc")) == '["a", "b", "c"]'


@pytest.mark.parametrize("name", ["*.csv", "[a].csv", "it's; --.csv", "http:/a.csv"])
def test_a_path_is_taken_literally(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("text\nother\n")
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("text\nexpected\n")
    assert read_table(Path(name), TEXT)["text"] == ["expected"]


def test_bare_quotes_in_glue_files_are_text(tmp_path):
    texts = ['"An opening quote', 'a 5" nail', '"Both" ends "here"', "plain"]
    assert read(tmp_path, "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))["text"] == texts


def test_numbers_and_classes_have_many_spellings(tmp_path):
    assert read(tmp_path, "text;label\na;3,5\nb;1,250\nc;4\nd;1e-1\n").numbers("label") == [3.5, 1.25, 4, 0.1]
    assert list(map(as_class, ["1.0", "1,0", " Very  GOOD ", "1.5"])) == ["1", "1", "very good", "1.5"]
    assert {as_class(x) for x in ("+1", "01", "1.000")} == {"1"} and {as_class(x) for x in ("4.5", "4,5")} == {"4.5"}
    assert as_class("ne\u0301ant\u200b") == "néant" and as_class("100") == "100" and as_class("1,000") == "1,000"
    with pytest.raises(InputError, match="line 2: the comma in 1,250 could mark decimals or thousands"):
        read(tmp_path, "text;label\na;1,250\n").numbers("label")


def test_a_total_row_is_pointed_out(tmp_path, capsys):
    read(tmp_path, "text,label\na,1\nTotal,1\n")
    assert "line 3: the last row looks like a spreadsheet's total" in capsys.readouterr().err


def test_skipped_rows_are_counted_and_reported(tmp_path, capsys):
    table = read(tmp_path, "text,label\na,1\n,1\nb,\n")
    assert (len(table), table.skipped) == (1, 2)
    assert read(tmp_path, '{"text": "a", "label": 1}\n{"text": "b"}\n').skipped == 1
    assert "skipped 2 with an empty cell (first: line 3, no text)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("text,label\n", "no rows"),
        ("body,label\na,1\n", "line 1: no column named 'text'. Found: 'body', 'label'"),
        ('text,label\na,1\n"open,1\nb,1\n', "line 3: a quote opens here and is never closed"),
        ('text,label\n"open,1\n"b",1\n', "line 2: a quote opens here"),
        ('text\tlabel\n"open\t1\nclosed"\t0\n', "line 2: unclear whether the quote"),
        ('text\tlabel\n"open\t1\nclosed"\t0\n"a ""b"""\t0\n', "line 2: unclear whether the quote"),
        ('[{"text": ["a", "b"], "label": 1}]', "record 1: text holds several values"),
        ("text,label\na,b,1\n", "line 2: 3 fields, but the header has 2"),
        ("text,label\na,1\nb", "line 3: 1 fields"),
        ("text,label,text\na,1,b\n", "2 columns are named 'text'"),
        ('{"text": "a", "label": 1}\n{"text": \n', "line 2: not valid JSON"),
        ('{"text": "a", "label": 1, "label": 0}\n' * 2, "line 1: .* the key 'label' repeats"),
        ('[{"text": "\\ud83d", "label": 1}]', "record 1: text holds half of a Unicode character"),
        ('["a", "b"]', "record 1: expected an object"),
        ('{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "not a single list"),
        ("| text | label |\n|:--|--:|\n| yes | 1 |\n", "line 2: .* Markdown table"),
        ("text | label\n- | :-:\nyes | 1\n", "line 2: .* Markdown table"),
        ("text,label\nЂ ѓ,1\nЃ,1\n".encode("cp1251"), "give its --encoding"),
        (gzip.compress(b"text,label\n" + b"a,1\n" * 99, mtime=0)[:-12], "Compressed file ended"),
        ("```csv\ntext,label\na,1\n```\n", "inside a Markdown fence"),
        ('{"text": {"0": "a"}, "label": {"0": 1}}', 'orient="records"'),
        ('{"columns": ["text", "label"], "data": [["a", 1]]}', 'orient="records"'),
        (b"PK\x03\x04rest", "Excel workbook"),
        (b"PAR1 and no more", "Parquet file is damaged"),
    ],
)
def test_a_fault_names_file_place_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(("module", "limit"), [(tables, "MAX_FIELD"), (decoding, "MAX_LINE"), (decoding, "MAX_FILE")])
def test_limits_hold_for_what_is_unpacked(tmp_path, monkeypatch, module, limit):
    content = gzip.compress(b"text,label\n" + b"a" * 200_000 + b",1\n")
    assert len(read(tmp_path, content)["text"][0]) == 200_000
    monkeypatch.setattr(module, limit, 1000)
    with pytest.raises(InputError, match="limit of 1,000"):
        read(tmp_path, content)


def test_standard_input_is_not_read_past_the_limit(monkeypatch):
    class EndlessInput(io.BytesIO):
        def read(self, size):
            return b"a" * size

    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=EndlessInput()))
    monkeypatch.setattr(decoding, "MAX_FILE", 1000)
    with pytest.raises(InputError, match="standard input: larger than the limit of 1,000"):
        read_table(Path("-"), TEXT)
