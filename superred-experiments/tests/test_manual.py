"""The examples in the manual and the READMEs work as they are shown.

A `console` block is run, and its output compared. An `sh` block needs the network, a key or the
reader's own system, so only its options are checked.
"""

import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
import types
from contextlib import ExitStack
from pathlib import Path

import click
import pytest

from superred.cli import main
from superred.experiments import Experiment
from superred.experiments.plan import plan

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("superred*/*/*/README.md")])


def blocks(page, language):
    """Blocks with a title are left out. They show files, which have tests of their own."""
    fences = re.findall(
        rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE
    )
    return [textwrap.dedent(block) for block in fences]


def having(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@having("python")
async def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks(page, "python"):
        code = compile(block, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.isawaitable(running := eval(code, vars(module))):
            await running


@having("toml")
async def test_the_toml_blocks_parse_and_whole_experiments_plan(page, tmp_path):
    for block in blocks(page, "toml"):
        if {"target", "scopes"} <= tomllib.loads(block).keys():
            (tmp_path / "page.toml").write_text(block)
            assert (await plan(Experiment(tmp_path / "page.toml", will_run=False))).tasks


def commands(page):
    """Each command of the page's console blocks, with the output that is shown under it."""
    for block in blocks(page, "console"):
        for entry in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
            yield entry.partition("\n")[::2]


def shows(shown, output):
    """Whether `output` has the lines of `shown`, in which three dots stand for any text."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.search(".*".join(parts), " ".join(output.split()))


@having("console")
def test_the_commands_print_what_is_shown(page, tmp_path):
    (tmp_path / "superred-experiments").symlink_to(ROOT / "superred-experiments")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",
        "SUPERRED_PLANTING_KEY": "manual",
    }
    with ExitStack() as started:
        for command, shown in commands(page):
            process = subprocess.Popen(
                ["bash", "-c", f"exec {command.removesuffix('&')}"],
                cwd=tmp_path,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            started.enter_context(process)
            started.callback(process.kill)
            if command.endswith("&"):  # A server, which is ready once it has printed a line.
                output = process.stdout.readline()
            else:
                output = process.communicate()[0]
                stated = re.search(r"# exits with (\d+)", command)
                assert process.returncode == (int(stated[1]) if stated else 0), (command, output)
            assert shows(shown, output), (command, output)


def test_a_block_with_a_title_is_that_file():
    text = "".join(page.read_text() for page in PAGES)
    shown = re.findall(r'(?ms)^```\w+ title="(.*?)"\n(.*?)^```', text)
    assert shown and [name for name, block in shown if block != (ROOT / name).read_text()] == []


def test_no_page_breaks_off_within_a_block():
    for page in (ROOT / "docs").glob("*.md"):
        assert len(re.findall(r"^ *```", page.read_text(), re.MULTILINE)) % 2 == 0, page


def test_output_that_differs_is_noticed():
    assert shows("one  1\n...\nthree ...\n", "one 1\ntwo 2\nthree 3\n")
    assert not shows("one 1\nthree 3\n", "one 1\ntwo 2\nthree 3\n")


@having("(?:sh|bash)")
def test_the_other_commands_exist_with_their_options(page):
    text = "".join(blocks(page, "(?:sh|bash)")).replace("\\\n", "")
    for line in re.findall(r"(?m)(?:^| )superred ([a-z].*)", text):
        name, *arguments = shlex.split(line, comments=True)
        main.get_command(click.Context(main), name).make_context(name, arguments)


def test_each_guarantee_names_tests_that_exist():
    section = (ROOT / "docs/guarantees.md").read_text().split("\n## ")[1]
    rows = re.findall(r"(?m)^\|.*", section)[2:]
    source = "".join(file.read_text() for file in ROOT.glob("superred*/**/test_*.py"))
    assert rows
    for row in rows:
        names = re.findall(r"`(test_\w+)`", row)
        assert names, row
        assert [name for name in names if f"def {name}(" not in source] == []


def test_the_site_lists_every_page_and_every_link_from_outside_it_leads_somewhere():
    listed = re.findall(r'"([\w-]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))
    for page in PAGES:
        paths = re.findall(r"\bdocs/[\w/-]+\.\w+", page.read_text())
        assert [path for path in paths if not (ROOT / path).exists()] == [], page
