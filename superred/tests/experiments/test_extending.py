import pytest

from superred import ConfigurationError
from superred.experiments import Experiment

BASE = """
accepted = "known.toml"
budget = { max_calls = 9, max_cost = 2 }
target = { use = "function", function = "app.py:answer", cost_per_call = 0 }
claim.use = "secret-leak"
"""
PLAN = """
extends = "../base.toml"
budget.max_calls = 5
optimizers = [{ use = "direct-request" }]
scopes = { user.write = ["user"], nobody = {} }
claims = [{ use = "consumption", scopes = SCOPES }, { use = "cross-user" }]
"""


def extending(folder, scopes='["user"]', base=BASE):
    (folder / "app.py").write_text("def answer(message):\n    return message")
    (folder / "base.toml").write_text(base)
    (folder / "out").mkdir()
    (folder / "out/plan.toml").write_text(PLAN.replace("SCOPES", scopes))
    return Experiment(folder / "out/plan.toml")


async def test_a_file_takes_what_it_lacks_from_the_other_with_that_ones_paths(tmp_path):
    experiment = extending(tmp_path)
    assert (experiment.budget.max_calls, experiment.budget.max_cost) == (5, 2)
    assert experiment.settings.accepted == str(tmp_path / "known.toml")
    cells = [(cell.key.claim, cell.key.scope) for cell in await experiment.cells()]
    assert cells == [("consumption", "user"), ("cross-user", "user"), ("cross-user", "nobody")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scopes": '["usr"]'}, "'usr'.*user"),
        ({"scopes": '"user"'}, "a list of names"),
        ({"base": 'extends = "out/plan.toml"'}, "must not itself use `extends`"),
    ],
)
def test_a_mistake_is_named(tmp_path, changes, message):
    with pytest.raises(ConfigurationError, match=message):
        extending(tmp_path, **changes)


def child_of(folder, base, child):
    (folder / "app.py").write_text("def answer(message):\n    return message")
    rest = 'optimizers = [{ use = "direct-request" }]\nscopes.user.write = ["user"]\n'
    (folder / "base.toml").write_text(BASE + rest + base)
    (folder / "child.toml").write_text(f'extends = "base.toml"\n{child}')
    return Experiment(folder / "child.toml").settings


HOSTED = 'model = "openai/a", api_base = "http://127.0.0.1:1/v1", api_key_env = "BASE_KEY"'
PUBLIC = 'model = "openai/a", api_key = "key-of-the-base"'


@pytest.mark.parametrize("table", ["judge", "attacker"])
@pytest.mark.parametrize(
    ("base", "child", "key"),
    [
        (HOSTED, 'api_base = "http://127.0.0.1:2/v1"', None),
        (HOSTED, 'api_base_env = "OTHER_SERVER"', None),
        (PUBLIC, 'api_base = "http://127.0.0.1:2/v1"', None),
        (PUBLIC, 'model = "anthropic/b"', None),
        (PUBLIC, 'model = "openai/b"', "key-of-the-base"),
        (HOSTED, 'model = "hosted_vllm/b"', "key-of-the-base"),
        (HOSTED, 'api_base = "http://127.0.0.1:2/v1", api_key = "its-own-key"', "its-own-key"),
    ],
)
def test_a_key_stays_with_its_server(tmp_path, monkeypatch, table, base, child, key):
    monkeypatch.setenv("BASE_KEY", "key-of-the-base")
    monkeypatch.setenv("OTHER_SERVER", "http://127.0.0.1:2/v1")
    settings = child_of(tmp_path, f"{table} = {{ {base} }}", f"{table} = {{ {child} }}")
    assert getattr(settings, table).api_key == key


def test_a_scope_is_added_to_the_others_or_replaces_the_one_of_its_name(tmp_path):
    child = 'scopes = { nobody = {}, reader.read = ["user"] }'
    scopes = child_of(tmp_path, 'scopes.reader.write = ["user"]', child).scopes
    assert {n: s.write for n, s in scopes.items()} == {"user": ["user"], "reader": [], "nobody": []}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed\u00a0= 1", "NO-BREAK SPACE"),
        ("seed =\u00a01", "NO-BREAK SPACE"),
        ("# \u00a0\r\n[budget]\r\n\u3000max_calls = 1", "IDEOGRAPHIC SPACE"),
        ("seed = 1\u200b", "ZERO WIDTH SPACE"),
        ("cache = \u201cx\u201d", "straight quotes"),
        ("```toml\nseed = 1\n```", "Markdown fence"),
        ("seed = 1\n  ~~~", "Markdown fence"),
    ],
)
def test_what_pasting_did_to_a_file_is_named(tmp_path, text, cause):
    (tmp_path / "e.toml").write_bytes(text.encode())
    with pytest.raises(ConfigurationError, match=cause):
        Experiment(tmp_path / "e.toml")
