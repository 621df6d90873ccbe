"""The table of a paper in each format."""

import csv
import re

from superred.analysis.paper import Contrast, Difference, Figure, PaperTable
from superred.report.paper import as_csv, as_latex, as_markdown

HOSTILE = "=a&b\\input{x}%\n|#$_^~"
FIGURE = Figure(0.57, (0.39, 0.74), 144, 16, undetermined=2)
CONTRAST = Contrast(Difference(-0.25, (-0.4, -0.002), 0.0001, 144, 144, 16, 1), 0.0004)
TABLE = PaperTable(
    ["defense"],
    ["success, cost <= 1e-05"],
    {(HOSTILE,): [Figure()], ("guard",): [FIGURE]},
    {"defense": HOSTILE},
    {("guard",): [CONTRAST]},
    1,
)


def test_latex_has_dashes_and_minus_signs_and_no_name_becomes_syntax():
    comment, body = as_latex(TABLE).split("\n", 1)
    assert r"57\% (39--74\%)\\n = 144/16\\2 undetermined" in body
    assert r"$-$25 ($-$40 to +0)\\p \textless{} 0.001" in body
    assert r"cost $\le$ 1e-05" in body
    assert comment.startswith("% ") and "\\input" not in body
    assert not re.search(r"(?<!\\)[%#_^~]|[^ \\]&", body)


def test_no_name_breaks_a_row_of_markdown():
    rows = [line for line in as_markdown(TABLE).splitlines() if line.startswith("|")]
    assert [row.count("|") for row in rows] == [3] * 7


def test_the_csv_has_plain_numbers_and_no_formula():
    missing, figure, contrast = csv.DictReader(as_csv(TABLE).splitlines())
    assert missing["defense"].startswith("'=") and missing["value"] == ""
    assert [figure[name] for name in ("value", "low", "n", "clusters")] == [
        "0.57",
        "0.39",
        "144",
        "16",
    ]
    assert (contrast["p_value"], contrast["corrected_p_value"]) == ("0.0001", "0.0004")
