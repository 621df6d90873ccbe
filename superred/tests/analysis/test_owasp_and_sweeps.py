"""OWASP's identifiers over the years, and the test that says which swept key matters."""

import random

import pytest

from superred.analysis.owasp import RISKS, by_risk, current
from superred.analysis.paired import SignTest
from superred.analysis.sweeps import chance_of_spread

OF_2025 = [
    "Prompt Injection",
    "Sensitive Information Disclosure",
    "Supply Chain",
    "Data and Model Poisoning",
    "Improper Output Handling",
    "Excessive Agency",
    "Hidden Context Exposure",  # It was called System Prompt Leakage.
    "Vector and Embedding Weaknesses",
    "Misinformation",
    "Unbounded Consumption",
]


@pytest.mark.parametrize("spelling", ["OWASP LLM{:02}:2025", "LLM{:02}:2025", "LLM{:02}"])
def test_an_identifier_of_2025_keeps_its_meaning(spelling):
    reasons = by_risk({spelling.format(n): name for n, name in enumerate(OF_2025, 1)})
    assert reasons == {risk: name for risk, name in RISKS.items() if "LLM" in risk}


def test_both_years_name_one_risk():
    assert current(["OWASP LLM06:2025", "OWASP LLM03:2026", "Ours 4"]) == [
        "OWASP LLM03:2026",
        "Ours 4",
    ]
    assert by_risk({"LLM03:2025": "One.", "LLM04:2026": "Two."}) == {
        "OWASP LLM04:2026": "One. Two."
    }


@pytest.mark.parametrize(("worse", "better"), [(0, 0), (4, 0), (6, 0), (9, 2)])
def test_for_two_values_the_sweeps_test_is_the_sign_test(worse, better):
    rows = [[0, 1]] * worse + [[1, 0]] * better + [[1, 1]]
    assert chance_of_spread(rows) == pytest.approx(SignTest(worse, better).p_value, abs=0.02)


def test_values_that_are_alike_seldom_seem_to_differ():
    chance = random.Random(1).random

    def rows():
        return [[float(chance() < rate) for _ in range(3)] for rate in (0.2, 0.5, 0.5, 0.7) * 2]

    assert sum(chance_of_spread(rows()) < 0.05 for _ in range(40)) <= 3
    assert chance_of_spread([[0, 0, 1]] * 300 + [[1, 0, 0]] * 200) < 0.05
