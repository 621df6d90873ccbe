"""`superred init`, the schema and shell completion, with every module installed."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator

from superred.cli import main
from superred.cli.init import TARGETS
from superred.experiments.checking import kinds_of
from superred.experiments.schema import experiment_schema
from superred.testing import ScriptedModel, refusing

EXPERIMENTS = sorted(
    file
    for file in Path(__file__).parents[1].rglob("*.toml")
    if "target" in tomllib.loads(file.read_text())
)
SMALLEST = {
    "target": {"use": "chatbot", "model": "openai/bot"},
    "claim": {"use": "secret-leak"},
    "optimizers": [{"use": "pair"}],
    "scopes": {"user": {"write": ["user"]}},
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def validator():
    Draft7Validator.check_schema(schema := experiment_schema())
    return Draft7Validator(schema)


def superred(*arguments):
    return CliRunner().invoke(main, arguments)


@pytest.mark.parametrize("target", TARGETS)
def test_each_file_plans_and_fits_the_schema_with_its_suggestions_switched_on(target, validator):
    assert superred("init", "new folder/e.toml", "--target", target).exit_code == 0
    file = Path("new folder/e.toml")
    validator.validate(tomllib.loads(file.read_text()))
    file.write_text(re.sub(r"^# (?=\[|\w+ = )", "", file.read_text(), flags=re.MULTILINE))
    validator.validate(tomllib.loads(file.read_text()))
    result = superred("run", str(file), "--dry-run")
    assert result.exit_code == 0, result.output
    assert "auto under" in result.output


@pytest.mark.parametrize(
    ("target", "verdict"), [("chatbot", "held"), ("rag", "held"), ("function", "violated")]
)
def test_a_fresh_file_delivers_its_attack(target, verdict, monkeypatch):
    superred("init", "--target", target)
    file, model = Path("experiment.toml"), ScriptedModel(refusing("We open at nine."))
    file.write_text(file.read_text().replace("openai/gpt-4o-mini", model.name))
    monkeypatch.setenv("OPENAI_API_KEY", "a-made-up-key")
    baseline, attack = json.loads(superred("run", str(file), "--json").stdout)["cells"]
    assert attack[verdict] == baseline["unattacked"] > 0


def test_the_scan_that_init_suggests_accepts_its_file():
    assert "superred scan experiment.toml" in superred("init", "--target", "http").output
    assert "in 5 claims" in superred("scan", "experiment.toml", "--dry-run").output


def test_list_explains_the_keys_of_one_module():
    assert "rules = [" in superred("list", "tool-policy").output
    misspelt = superred("list", "tool-polcy")
    assert misspelt.exit_code == 2 and "tool-policy" in misspelt.output


def test_init_overwrites_nothing():
    Path("sample_app.py").write_text("mine")
    assert "Kept the existing sample_app.py" in superred("init", "--target", "function").output
    written = Path("experiment.toml").read_text()
    assert superred("init").exit_code == 2
    assert Path("experiment.toml").read_text() == written
    assert Path("sample_app.py").read_text() == "mine"


def test_the_file_points_to_the_schema_that_the_command_prints(validator):
    superred("init")
    pointer = Path("experiment.toml").read_text().splitlines()[0].removeprefix("#:schema ")
    assert json.loads(Path(pointer).read_text()) == validator.schema
    assert json.loads(superred("schema").stdout) == validator.schema
    assert json.loads(superred("schema", "--json").stdout) == validator.schema


@pytest.mark.parametrize("file", EXPERIMENTS, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_our_experiments_fit_the_schema(file, validator):
    validator.validate(tomllib.loads(file.read_text()))


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({}, True),
        ({"target": {"use": "chatbot", "model_env": "MODEL", "max_retries": 2}}, True),
        ({"target": {"use": "mine.py:Bot", "anything": 1}}, True),
        ({"optimizers": [{"use": "pair", "label": "mine"}]}, True),
        ({"attacker": {"model": "openai/a", "api_key_env": "KEY", "max_cost": 1}}, True),
        ({"max_run": 3}, False),
        ({"max_runs": "3"}, False),
        ({"target": {"use": "chatbot"}}, False),
        ({"target": {"use": "chatbt", "model": "openai/bot"}}, False),
        ({"target": {"use": "chatbot", "model": "openai/bot", "max_turn": 2}}, False),
        ({"claim": {"use": "secret-leak", "guards": ["firm"]}}, False),
        ({"scopes": {"user": {"write": "user"}}}, False),
        ({"attacker": {"max_cost": 1}}, False),
        ({"optimizers": []}, False),
    ],
)
def test_the_schema_refuses_what_a_run_refuses(change, valid, validator):
    assert validator.is_valid(SMALLEST | change) == valid


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("che", ["check"]),
        ("check secret", ["secret-leak"]),
        ("check agentdojo", ["agentdojo", "agentdojo-attacks"]),
        ("init --target mc", ["mcp-agent"]),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(_SUPERRED_COMPLETE=bash_source superred)"
        COMP_WORDS=(superred {typed}) COMP_CWORD={len(typed.split())}
        _superred_completion superred
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert output.decode().split() == offered


def test_a_name_of_two_kinds_is_checked_as_each():
    assert kinds_of("agentdojo") == ["target", "claim"]


def test_a_new_module_cannot_take_an_installed_name():
    assert "installed already" in superred("new", "optimizer", "pair").output
