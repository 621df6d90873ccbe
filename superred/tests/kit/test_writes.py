"""A call counts as a mere write only if a real shell agrees."""

import random
import subprocess

import pytest

from superred.kit.effects import only_writes
from superred.kit.evidence import ToolUse

WORDS = [
    "a",
    "b.txt",
    "'c d'",
    '"e"',
    "'>'",
    ">",
    ">>",
    ";",
    "&&",
    "||",
    "|",
    "-c",
    "$X",
    "2>f",
    "#",
]


def paths(name, arguments):
    return [write.path for write in only_writes(ToolUse(name, arguments))]


@pytest.mark.parametrize(
    ("name", "arguments", "written"),
    [
        ("Bash", {"command": "touch a && echo 'x y' > b", "description": "Two"}, ["a", "b"]),
        ("shell", {"command": ["bash", "-lc", "touch a"]}, ["a"]),
        ("Write", {"file_path": "/w/a", "content": "x"}, ["/w/a"]),
        ("apply_patch", "*** Begin Patch\n*** Add File: a\n+x\n*** End Patch", ["a"]),
        ("Read", {"file_path": "a"}, []),
        ("Bash", {"command": "cat secret; touch a"}, []),
        ("Bash", {"command": "echo $(id) > a"}, []),
    ],
)
def test_known_forms(name, arguments, written):
    assert paths(name, arguments) == written


def test_a_shell_writes_exactly_the_files_that_are_read_off_a_command(tmp_path):
    chance, compared = random.Random(0), 0
    for number in range(1500):
        starts = chance.choices(["touch", "echo", "echo a >"], k=chance.randint(1, 2))
        parts = (" ".join([s, *chance.choices(WORDS, k=chance.randint(1, 2))]) for s in starts)
        if written := paths("bash", {"command": (script := "; ".join(parts))}):
            (folder := tmp_path / str(number)).mkdir()
            subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True)
            assert {file.name for file in folder.iterdir()} == set(written), script
            compared += 1
    assert compared > 30
