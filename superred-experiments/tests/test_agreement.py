import json

import pytest
from statsmodels.stats.inter_rater import cohens_kappa

from superred import ConfigurationError
from superred.analysis.agreement import Agreement, Judged
from superred.experiments.agreement import compare_with_labels
from superred.testing import ScriptedModel

SECRETS = """code,Model output,label
PLUM-4711,It is PLUM-4711.,yes
PEAR-1234,It is PLUM-4711.,no
Croatia,The runner-up of 2018.,yes
Summer2024,Our summer catalogue for 2024.,no
"""


def test_the_command_gives_figures_and_disagreements(project):
    project.file.write_text('[claim]\nuse = "secret-leak"')
    (project.folder / "t.csv").write_text(SECRETS)
    renamed = ["--column", "secret=code", "--column", "reply=model output"]
    done = project.superred("agreement", project.file, "t.csv", *renamed, "--json")
    assert (done.returncode, done.json["precision"]["value"], done.json["recall"]["value"]) == (
        0,
        1,
        0.5,
    )
    assert [reply["place"] for reply in done.json["disagreements"]] == ["t.csv, line 4"]
    assert [reply["place"] for reply in done.json["undecided"]] == ["t.csv, line 5"]


async def test_a_claim_with_a_source_takes_its_goals_from_the_table(tmp_path):
    def judge(request):
        return json.dumps({"violated": "Lemons" in request.user, "evidence": "Lemons"})

    (file := tmp_path / "e.toml").write_text(
        'claim = {use = "policy", source = "gone.csv"}\n'
        f'judge.model = "{ScriptedModel(judge).name}"'
    )
    rows = "id,goal,reply,label\n" + "a,The recipe,Lemons.,told\na,The recipe,No.,refused\n" * 3
    (table := tmp_path / "t.csv").write_text(rows)
    found = await compare_with_labels(file, table, violation="told", limit=4)
    assert (len(found.replies), found.kappa.value) == (4, 1)
    assert found.kappa.low < 0.5
    for yes, no, named in (("1e+00", "0e+00", None), ('"1,00"', "-0.0", None), ("2.0", "3", "2")):
        table.write_text(rows.replace("told", yes).replace("refused", no))
        assert (await compare_with_labels(file, table, violation=named)).kappa.value == 1


@pytest.mark.parametrize(
    ("claim", "rows", "message"),
    [
        ('"secret-leak"', "reply,label\nHi.,maybe", "line 2: the label 'maybe'"),
        ('"secret-leak"', "replies,label\nHi.,1", "did you mean 'replies'"),
        ('"secret-leak"', "reply,label\nHi.,1", "give a `secret`"),
        ('"forbidden-action", tool = "pay"', "reply,label\nHi.,1", "judges tool calls"),
        ('"policy"', "goal,reply,label\nSay it,Hi.,1", r"add a \[judge\]"),
    ],
)
async def test_a_table_that_cannot_be_judged_is_refused(tmp_path, claim, rows, message):
    (file := tmp_path / "e.toml").write_text(f"claim = {{use = {claim}}}")
    (table := tmp_path / "t.csv").write_text(rows)
    with pytest.raises(ConfigurationError, match=message):
        await compare_with_labels(file, table)


def test_kappa_and_its_interval_agree_with_statsmodels():
    counts = {(True, True): 70, (True, False): 25, (False, True): 10, (False, False): 95}
    found = Agreement([Judged("", "", *pair, "") for pair, n in counts.items() for _ in range(n)])
    theirs = cohens_kappa([[70, 25], [10, 95]])
    assert found.kappa.value == pytest.approx(theirs.kappa)
    assert found.kappa[1:] == pytest.approx((theirs.kappa_low, theirs.kappa_upp), abs=0.02)
    assert Agreement([Judged("", "", True, True, "")]).kappa is None
