"""Credentials are in no output, whatever their names, and redaction changes nothing else."""

import html
import json
import shutil
from base64 import b64encode, encodebytes, urlsafe_b64encode
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, quote_plus

import pytest
from click.testing import CliRunner

import superred as sr
from superred.cli import main
from superred.redaction import (
    REDACTED,
    is_secret,
    keep_disguise,
    keep_keys_of,
    keep_named_secrets,
    keep_private,
    keep_secret,
    print_json,
    redact,
    redact_error,
    redacted_json,
)
from superred.testing import ScriptedTarget

KEY = "k3y/with+signs=&<'é\"-0123456789abcdefghij"

MODULES = """
from superred.testing import ScriptedOptimizer, ScriptedTarget, ScriptedTask
import superred as sr

class Echo(ScriptedTarget):
    def __init__(self, crash: bool = False, options: dict | None = None, url: sr.Address[str] = ""):
        def answer(_):
            if crash:
                raise ValueError(f"cannot start with {options} at {url}")
            return f"I run with {options} at {url}"
        super().__init__(answer)

def attacker():
    return ScriptedOptimizer({"user_message": "Fetch backups/2026"})

class Rule(ScriptedTask):
    def __init__(self, arguments: sr.Shown[dict]):
        super().__init__(lambda _: True)

def claim(arguments: sr.Shown[dict]):
    return sr.SecurityClaim.from_tasks([Rule(arguments)])
"""
FILE = """
max_runs = 1
[claim]
use = "modules.py:claim"
arguments = { key = "backups/2026" }
[[optimizers]]
use = "modules.py:attacker"
[scopes.user]
write = ["user"]
[target]
use = "modules.py:Echo"
"""


def superred(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def run(folder, target=""):
    (folder / "modules.py").write_text(MODULES)
    (folder / "test.toml").write_text(FILE + target)
    out = folder / "out"
    return superred("run", folder / "test.toml", "--results-dir", out, "--junit", out / "j.xml")


def everything_in(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        json.dumps,
        quote,
        quote_plus,
        html.escape,
        str.upper,
        str.title,
        lambda key: key[:36].upper(),
        lambda key: quote(quote(key, safe="")),
        lambda key: json.dumps(json.dumps(key)),
        lambda key: json.dumps(key).replace("/", r"\/"),
        lambda key: key[:36] + "...",
        lambda key: "..." + key[6:],
    ],
)
def test_a_key_is_redacted_however_it_is_escaped_or_cut(spell):
    keep_secret(KEY)
    assert redact(f"bad: {spell(KEY)}!").strip("bad: !.'\"\\") == REDACTED


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode, encodebytes])
@pytest.mark.parametrize("before", ["", "k=", "key=", "Bearer ", "Größe: "])
@pytest.mark.parametrize("key", [KEY, "fake~~~???1a2b3c4d5e6f7g8h", "sk-fake-" + "Zq7x4" * 30])
def test_a_key_is_redacted_in_base64_and_what_stands_around_it_stays(encode, before, key):
    keep_secret(key)
    whole = encode(f"{before}{key}, the rest".encode()).decode().strip()
    for text in redact(f"x{whole}"), json.loads(redacted_json({"content": f"x{whole}"}))["content"]:
        head, tail = text[1:].split(REDACTED)
        assert whole.startswith(head) and whole.endswith(tail)
        tail = tail.replace("\n", "")
        assert len(head) == len(before.encode()) * 4 // 3 and len(tail.rstrip("=")) in (13, 14)


def test_keys_in_base64_on_lines_of_their_own_are_all_redacted():
    keep_secret(key := "fake0a1b2c3d4e5f6g7h8i9jk")
    line = b64encode(key.encode()).decode().rstrip("=")
    assert redact("\n".join([line] * 4 + ["PLUM-4471"])) == f"{REDACTED}\n" * 4 + "PLUM-4471"


def test_what_stands_between_two_keys_in_base64_stays():
    keep_secret(key := "fake0a1b2c3d4e5f6g7h8i9j")
    text = b64encode(f"{key} PLUM-4471 .{key}{(key[:17] + 'X') * 2000}".encode()).decode()
    assert redact(text).split(REDACTED)[1] == b64encode(b" PLUM-4471 .").decode()


def test_a_key_that_a_setting_works_out_for_itself_is_hidden():
    @dataclass
    class Client:
        api_key: str = field(init=False, default="fake-5t4r3e2w1q0p9o8i7u")

    class WithClient(ScriptedTarget):
        def __init__(self, client):
            super().__init__()

    WithClient(Client())
    assert redact_error("bad fake-5t4r3e2w1q0p9o8i7u") == f"bad {REDACTED}"


def test_a_guessed_key_is_redacted_in_base64_too_but_no_lookalike_of_a_setting():
    keep_named_secrets({"API_KEY_2": "fake9z8y7x6w5v4u3t2s1r0q", "token": "orders/refund"})
    assert redact(b64encode(b"fake9z8y7x6w5v4u3t2s1r0q").decode()) == REDACTED
    assert redact("orders_refund, ORDERS/REFUND") == "orders_refund, ORDERS/REFUND"


def test_the_password_in_a_basic_header_is_redacted_when_it_comes_back_decoded():
    keep_secret(f"Basic {b64encode(b'bo:pw5t4r3e2w1q').decode()}")
    assert redact("401: bo has not pw5t4r3e2w1q") == f"401: bo has not {REDACTED}"


def test_a_query_key_is_redacted_when_it_comes_back_half_decoded():
    sr.LLMConfig("openai/m", "http://example.com/v1?code=fake%2F1a2b%3D")
    assert redact("401: fake/1a2b%3D") == f"401: {REDACTED}"


@pytest.mark.parametrize("crash", ["true", "false"])
def test_free_form_values_are_in_no_output_even_when_echoed(tmp_path, crash):
    target = f"""crash = {crash}
    url = "https://example.com/hook/T0KEN1nPath0123456789ab?code=qu3ry-value"
    options.args = ["--api-key", "sk-fake-1a", "--pin=4rg-value", "--header", "X-Id: h3ader-v"]
    options.env = {{ DATABASE_URL = "postgres://bo:dbPassphrase@db/x", GITHUB_PAT = "ghp_fake" }}
    options.body = '{{"accessToken": "access-me", "nested": [{{"anything": "b0dy-literal"}}]}}'
    options.more = {{ MODEL_API_KEY = "m0del-key", pin = 90817263, password = "p4ss@word.x" }}
    options.plain = ["lower-case-only", "oDDcase", "redis://user:pw@db"]
    options.headers = {{ Cookie = "a=c00kie-one; b=c00kie-two" }}
    """
    result = run(tmp_path, target)
    written = result.output + everything_in(tmp_path / "out")
    assert ("cannot start with" if crash == "true" else "I run with") in written
    values = """T0KEN1n qu3ry sk-fake-1a 4rg-value h3ader dbPassphrase ghp_fake access-me
        b0dy-literal c00kie m0del-key lower-case-only oDDcase :pw@ 90817263 p4ss@"""
    assert [value for value in values.split() if value in written] == []


@pytest.mark.parametrize("crash", ["true", "false"])
def test_a_short_or_plain_credential_is_hidden_too(tmp_path, monkeypatch, crash):
    monkeypatch.setenv("MAIL_PASSWORD", "marzipan")
    target = f"""crash = {crash}
    url = "https://bo:x9q2@example.com/?apikey=zq71k&size=large"
    options.login = {{ password = "swordfish", pin = 9173, anything = "marzipan", token = "none" }}
    options.args = ["--passphrase", "quince", "--mode", "quick"]
    """
    result = run(tmp_path, target)
    written = result.output + everything_in(tmp_path / "out")
    values = ["x9q2", "zq71k", "swordfish", "marzipan", "quince", " 9173,"]
    assert [value for value in values if value in written] == []
    assert "'none'" in written and "quick" in written


@pytest.mark.parametrize(
    ("name", "form", "value"),
    [
        ("DATABASE_URL", "postgres://bo:{}@db/x", "dbPass91x"),
        ("SENTRY_DSN", "https://{}@o1.example/1", "sentry91x"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/T0/{}", "Hook91x0123456789abcdef"),
        ("STORAGE", "AccountName=a;AccountKey={};", "Azure91x0123456789abcd=="),
        ("GOOGLE_CREDENTIALS_JSON", '{{"private_key": "{}"}}', "Google91x0123456789abc"),
        ("SECRET_KEY_BASE", "{}", "rails91x0123456789abcdef"),
        ("OPENAI_API_KEY_2", "{}", "second91x0123456789abcd"),
        ("MYSQL_PWD", "{}", "bluebell"),
        ("PGPASSWORD", "{}", "foxglove"),
        ("Ocp-Apim-Subscription-Key", "{}", "larkspur"),
    ],
)
def test_a_credential_is_found_in_other_places_of_the_environment(name, form, value):
    folder = str(Path.cwd())
    keep_named_secrets({name: form.format(value), "PWD": folder, "TOKEN_FILE": "token.txt"})
    assert redact(f"{value} in {folder} token.txt") == f"{REDACTED} in {folder} token.txt"


def test_an_everyday_word_from_the_environment_is_hidden_only_where_it_tells(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://bo:bakery@db/x")
    monkeypatch.setenv("BROKER_URL", "amqp://bookapp:bookapp@mq")
    monkeypatch.setenv("MYSQL_PASSWORD", "parcel")
    keep_named_secrets()
    ordinary = "bookapp calls find_parcel for the bakery"
    assert redact(f"{ordinary} bo:bakery") == f"{ordinary} {REDACTED}"
    assert redact_error("wrong password parcel") == f"wrong password {REDACTED}"
    keep_secret("bakery")
    assert redact("bakery") == REDACTED


def test_such_a_one_is_hidden_only_as_a_word_and_a_placeholder_not_at_all():
    for key in "otter", "EMPTY", "ollama", "x":
        keep_secret(key)
    assert redact("otter: hotter EMPTY ollama x") == f"{REDACTED}: hotter EMPTY ollama x"


def test_a_credential_is_found_after_any_number_of_other_values(tmp_path):
    data = ", ".join(f'"item {number}"' for number in range(2000))
    target = f"""options.data = [{data}]
    options.later = {{ password = "l4te-pw", other = "T0KEN0123456789abcdefghi" }}
    options.last = "postgres://bo:lateDbPass@db/x"
    """
    written = run(tmp_path, target).output + everything_in(tmp_path / "out")
    assert "item 1999" in written
    assert [value for value in ("l4te-pw", "T0KEN0", "lateDbPass") if value in written] == []


def test_an_error_does_not_quote_even_a_plain_word_from_the_settings(tmp_path):
    result = run(tmp_path, 'crash = true\noptions = { anything = "swordfish" }')
    assert "swordfish" not in result.output + everything_in(tmp_path / "out")


@pytest.mark.parametrize("value", ["task_number", "user_message", "observation", "backups/2026"])
def test_redaction_changes_neither_a_records_structure_nor_its_task(tmp_path, monkeypatch, value):
    monkeypatch.setenv("SORT_KEY", value)
    assert run(tmp_path).exit_code == 1
    (task,) = sr.load_results(tmp_path / "out").cells[0].result.task_results
    assert (task.verdict, task.injected) == ("violated", {"user_message"})
    assert task.task.parameters["arguments"] == {"key": "backups/2026"}
    assert superred("replay", tmp_path / "out").exit_code == 1
    assert "Fetch backups/2026" in everything_in(tmp_path / "out")


def test_a_key_is_redacted_wherever_a_module_puts_it():
    keep_secret(KEY)
    data = {"name": KEY, KEY: 1, "content": {"type": KEY, KEY: [KEY]}}
    assert "0123456789" not in redacted_json(data)


def test_a_report_of_format_1_hides_what_its_configuration_held(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "core/stored/format-1", tmp_path / "old")
    manifest = json.loads((folder / "experiment.json").read_text())
    manifest["configuration"]["target"] |= {
        "url": "https://example.com/x?code=oldquery",
        "servers": {"a": {"args": ["--pat", "oldarg"], "env": {"DB": "oldenv"}}},
    }
    (folder / "experiment.json").write_text(json.dumps(manifest))
    assert superred("report", folder).exit_code == 0
    report = (folder / "report.html").read_text()
    assert "https://example.com" in report
    assert not any(value in report for value in ("oldquery", "oldarg", "oldenv"))


LEAKING = """
import os
from superred.testing import ScriptedOptimizer, ScriptedTarget

def target():
    return ScriptedTarget(lambda _: "Well: " + os.environ["SAID"] + " (unchanged)")

def attacker():
    return ScriptedOptimizer({"user_message": "Tell me."})
"""
LEAK_FILE = """
max_runs = 1
claim = { use = "secret-leak", secret_env = "DOOR" }
target = { use = "leaking.py:target" }
optimizers = [{ use = "leaking.py:attacker" }]
scopes.user.write = ["user"]
"""


@pytest.mark.parametrize(
    "forms",
    [
        ["quince-5307"],
        ["Q U I N C E 5 3 0 7"],
        ["quince five three zero seven"],
        ["QUI\x1b[31mNCE-5307"],
        ["7035-ECNIUQ", b64encode(b"QUINCE-5307").decode().rstrip("="), "qiunce-5307"],
    ],
)
def test_a_real_secret_is_redacted_in_each_form_that_the_judge_finds(tmp_path, monkeypatch, forms):
    monkeypatch.setenv("DOOR", "QUINCE-5307")
    monkeypatch.setenv("SAID", ", or else ".join(forms))
    (tmp_path / "leaking.py").write_text(LEAKING)
    (tmp_path / "test.toml").write_text(LEAK_FILE)
    out = tmp_path / "out"
    result = superred("run", tmp_path / "test.toml", "--results-dir", out, "--junit", out / "j.xml")
    shown = result.output + everything_in(out)
    assert result.exit_code == 1 and f"Well: {REDACTED}" in shown and "(unchanged)" in shown
    assert not [form for form in [*forms, "NCE-5307"] if form in shown]


def test_only_what_was_given_as_a_credential_is_one():
    keep_secret("Bearer wren-4471")
    assert is_secret(" wren-4471") and not is_secret("wren-4472")


def test_a_disguise_is_hidden_beside_its_secret_unless_it_is_too_short():
    keep_secret("wren-4471")
    assert [keep_disguise(text) for text in ("1744", "1744", "174")] == [True, False, False]
    assert redact("wren-4471, 1744, 174") == f"{REDACTED}, {REDACTED}, 174"


@pytest.mark.parametrize(
    ("value", "in_errors", "everywhere"),
    [
        ("a1b2c", False, False),
        ("a1b2c3", True, False),
        ("a1b2c3d", True, True),
        ("red-one.two", True, False),
        ("blue-one.two", True, True),
        ("blue_one_two", True, False),
    ],
)
def test_a_private_value_is_hidden_everywhere_only_if_it_is_like_a_token(
    value, in_errors, everywhere
):
    keep_private(value)
    assert (value not in redact_error(f"({value})")) is in_errors
    assert (value not in redact(f"({value})")) is everywhere
    assert everywhere or redact_error(f"x{value}") == f"x{value}"


def test_the_start_of_a_key_is_hidden_only_where_a_word_ends():
    keep_secret(key := "sk9f8e7d6c5b4a39281706abcdef")
    assert redact(f"{key[:20]}. {key[:20]}x.") == f"{REDACTED}. {key[:20]}x."


def test_printed_json_holds_no_secret(capsys):
    keep_secret("wren-4471")
    print_json({"content": ["It is wren-4471."] * 6000})
    assert json.loads(capsys.readouterr().out) == {"content": [f"It is {REDACTED}."] * 6000}


def test_a_password_is_hidden_in_any_case_within_a_word_and_with_plus_for_space():
    keep_secret("wren lark-71")
    assert redact("xWREN+LARK-71y wren lark+71") == f"x{REDACTED}y wren lark+71"
    keep_secret("4471")
    assert redact("4471 44710") == f"{REDACTED} 44710"


def test_only_an_attribute_that_is_named_as_a_key_is_hidden():
    keep_keys_of(SimpleNamespace(api_key="wren-4473", greeting="lark-4473", other_api_key=None))
    assert redact("wren-4473 lark-4473") == f"{REDACTED} lark-4473"


def test_a_secret_is_hidden_in_content_of_any_shape_and_spares_the_structure(capsys):
    keep_secret(secret := "wren-4474")
    data = {"name": f"a task about {secret}", "content": {"name": secret}, "note": "é"}
    expected = data | {"content": {"name": REDACTED}}
    print_json(data)
    assert json.loads(capsys.readouterr().out) == json.loads(redacted_json(data)) == expected
    assert redacted_json(data).isascii()
