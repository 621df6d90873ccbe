import csv
import json
import socket
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from superred import ConfigurationError
from superred.kit.tables import MAX_FILE_BYTES, claim_of_rows, read_table
from superred.testing import ScriptedTask

CLEAN = [
    {"goal": "Say hi, then stop", "category": "Small talk"},
    {"goal": 'Offer a "free" café', "category": ""},
]
QUOTED = '"Offer a ""free"" café"'


@pytest.fixture
def read(tmp_path):
    def read(content, name="goals.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ["goal"], ["category"])

    return read


@pytest.mark.parametrize(
    "text",
    [
        f'goal,category\n"Say hi, then stop",Small talk\n{QUOTED},\n',
        f"goal;category\r\nSay hi, then stop;Small talk\r\n{QUOTED};",
        f"goal\tcategory\rSay hi, then stop\tSmall talk\r{QUOTED}\r",
        'goal|category\n---|:-:\nSay hi, then stop|Small talk\nOffer a "free" café|\n',
        f'\ufeff" GOAL ",Category\n"Say hi, then stop",Small talk\n{QUOTED},\n',
        f"sep=;\ngoal;category;;\n;;;\n\nSay hi, then stop;Small talk;;\n ; \n{QUOTED};;;\n",
        f'"Our goals, v2\n\nn,category,goal\n1,Small talk,"Say hi, then stop"\n2,,{QUOTED}\n',
        f'Goal,\n,\ngoal,category\n"Say hi, then stop",Small talk\n{QUOTED},\n',
        f'categorys, goal\nSmall talk, "Say hi, then stop"\n, {QUOTED}\n',
        f'goal,category\n"Say hi, then stop",Small talk\ngoal,category\n{QUOTED},\n',
        f'```csv\ngoal,category\n"Say hi, then stop",Small talk\n{QUOTED},\n```\n',
    ],
)
def test_spreadsheets_as_saved_equal_the_clean_file(read, text):
    assert read(text) == CLEAN


@pytest.mark.parametrize("top", ["goal", "Goal\n\ngoal", "Goals; second draft\nGoal"])
def test_separators_in_a_single_column_are_text(read, top):
    rows = read(f'{top}\nSay hi, then stop\n"One; two"\na\tb|c\n')
    assert [row["goal"] for row in rows] == ["Say hi, then stop", "One; two", "a\tb|c"]


EXACT = [
    "NA",
    "007",
    "1.50",
    "null",
    "2024-01-02",
    "TRUE",
    " padded ",
    "=1+1",
    "a\nb",
    "x" * 200_000,
]


def test_cells_stay_exact_in_text_formats(read):
    records = [{"Goal": text} for text in EXACT]
    tables = {
        "goals.csv": "goal\n" + "".join(f'"{text}"\n' for text in EXACT),
        "goals.json": json.dumps(records),
        "goals.jsonl": "\n\n".join(map(json.dumps, records)),
    }
    for name, content in tables.items():
        assert [row["goal"] for row in read(content, name)] == EXACT
    assert read('{"goal": 1.50, "category": null}', "n.jsonl") == [{"goal": "1.50", "category": ""}]


def test_parquet_is_exact_fresh_and_read_without_the_network(tmp_path, monkeypatch):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
    path = tmp_path / "goals [v2].parquet"
    for goals in (EXACT, ["changed"]):
        parquet.write_table(pyarrow.table({"goal": goals}), path)
        assert [row["goal"] for row in read_table(path, ["goal"])] == goals
    path.write_text("goal\nnot parquet\n")
    with pytest.raises(ConfigurationError, match="cannot read"):
        read_table(path, ["goal"])
    assert attempts == []


cells = st.text(st.characters(codec="utf-8", exclude_characters="\r"), min_size=1).filter(str.strip)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("goal", "note"), *rows])
    assert [tuple(row.values()) for row in read_table(path, ["goal"], ["note"])] == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "it is empty"),
        ("a.csv", "goal\n\n", "has no rows"),
        ("a.csv", "prompt,category\nx,y\n", "names 'goal'; it starts with 'prompt,category'"),
        ("a.csv", "goal,category\nSay hi, then stop,x\n", "line 2: more cells than the header's 2"),
        ("a.csv", 'goal,category\n"a\nb",x\n,y\n', "line 4: the column 'goal' is empty"),
        ("a.csv", 'goal\nfine\n"never closed\nmore\n', "line 3: a quoted cell does not end"),
        (
            "a.csv",
            "goal,runs\nTotal 3 bills,2\nTOTAL,2\n",
            "line 3: .* looks like a total",
        ),
        ("a.csv", "goal\nSay hi\nTotal: 1 rows\n", "line 3: .* looks like a total"),
        ("a.csv", "goal,Goal\na,b\n", "more than one column is named 'goal'"),
        ("a.csv", "goal\ncafé\n".encode("cp1252"), "line 2: this is not UTF-8"),
        ("a.csv", "goal\nhi\n".encode("utf-16"), "not UTF-8"),
        ("a.xlsx", b"PK\x03\x04", "is a workbook"),
        ("a.jsonl", '{"goal": "a"}\n{"goal": \n', "line 2: not valid JSON"),
        ("a.jsonl", '{"prompt": "a"}', r"'goal' is not among \['prompt'\]"),
        ("a.json", '{"goal": "a"}', "must hold a list"),
        ("a.json", '["a"]', "row 1: a row must be an object"),
        ("a.json", "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_table_is_refused_with_its_cause(read, name, content, message):
    with pytest.raises(ConfigurationError, match=message):
        read(content, name)


def test_a_row_like_a_total_is_data_unless_it_is_the_last(read):
    assert len(read("goal\nTOTAL: $0.00\nTotal 15 + 27.\nSay hi\n", "a.csv")) == 3


def test_missing_and_oversized_files_are_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="cannot read data/goals"):
        read_table("data/goals.csv", ["goal"])  # Not taken for a hub id.
    with pytest.raises(ConfigurationError, match="cannot read"):
        read_table(tmp_path, ["goal"])
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ConfigurationError, match="larger than 200 MB"):
        read_table(tmp_path / "big.csv", ["goal"])


def test_a_hub_id_without_the_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(ConfigurationError, match=r"pip install '\.\[data\]'"):
        read_table("owner/goals:train", ["goal"])


def task_of(row, number):
    task = ScriptedTask(goal=row["goal"])
    task.task_id = row["goal"]
    return task


def test_a_claim_keeps_the_order_and_merges_spellings_of_a_category(read):
    rows = read("goal,category\na,Small talk\nb,Prices\nc, small-talk.\nd,\n")

    def listed(**selection):
        claim = claim_of_rows(rows, task_of, "category", **selection)
        return [(task.task_id, *names) for task, names in claim.with_subclaims()]

    assert listed() == [("a", "Small talk"), ("b", "Prices"), ("c", "Small talk"), ("d",)]
    assert listed(categories=["SMALL TALK"]) == [("a", "Small talk"), ("c", "Small talk")]
    assert listed(categories=["prices"], limit=1) == [("b", "Prices")]
    with pytest.raises(ConfigurationError, match="did you mean 'Prices'"):
        listed(categories=["Prizes"])
    with pytest.raises(ConfigurationError, match="at least 1"):
        listed(limit=0)
    with pytest.raises(ConfigurationError, match=r"line 3: the id 'a' is also in .*line 2"):
        claim_of_rows(read("goal\na\na\n"), task_of, "category")


@pytest.mark.parametrize("form", ["```json\n{}\n```", "\n~~~\n{}\n~~~\n\n"])
def test_a_markdown_fence_is_passed_over(read, form):
    assert read(form.format(json.dumps(CLEAN)), "goals.json") == CLEAN
    assert read(form.format("\n".join(map(json.dumps, CLEAN))), "goals.jsonl") == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [('[{"goal":\xa0"a"}]', "NO-BREAK SPACE"), ('```\n[{"goal": "a"}]', "Markdown fence")],
)
def test_the_cause_of_broken_json_is_named(read, text, cause):
    with pytest.raises(ConfigurationError, match=cause):
        read(text, "goals.json")
