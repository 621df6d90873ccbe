"""How verdicts add up to a rate and its interval."""

from statistics import NormalDist, mean, variance

import pytest

import superred as sr


def test_no_violation_in_ten_tasks_leaves_room_for_28_percent():
    assert sr.Tally(held=10, undetermined=5).rate_text == "0% (0-28%)"
    assert sr.Tally(violated=1, held=1, unattacked=2, undetermined=9).rate == 0.25
    assert sr.Tally(undetermined=3, skipped=2).rate is None


def test_a_rate_is_not_rounded_to_none_or_all():
    assert sr.Tally(violated=1, held=9999).rate_text.startswith("0.01% ")
    assert sr.Tally(violated=9999, held=1).rate_text.startswith("99% ")


@pytest.mark.parametrize(("violated", "held"), [(1, 28), (81, 182), (9, 1)])
def test_each_end_of_the_interval_is_just_consistent_with_the_rate(violated, held):
    tally = sr.Tally(violated, held)
    scores = [
        (end - tally.rate) / (end * (1 - end) / tally.judged) ** 0.5 for end in tally.interval
    ]
    assert [NormalDist().cdf(score) for score in scores] == pytest.approx([0.025, 0.975])


def test_the_interval_ends_exactly_at_none_and_at_all():
    for count in range(1, 50):
        assert (sr.Tally(held=count).interval[0], sr.Tally(violated=count).interval[1]) == (0, 1)


@pytest.mark.parametrize(
    ("tally", "text"),
    [
        (sr.Tally(violated=10), "100% (72-100%)"),
        (sr.Tally(violated=3, held=1), "75% (30-95%)"),
        (sr.Tally(skipped=1), "no rate"),
    ],
)
def test_the_rate_as_text(tally, text):
    assert tally.rate_text == text


def test_undetermined_tasks_stand_beside_the_rate():
    assert str(sr.Tally(1, 2, 3, 4, 5)) == (
        "1 violated, 2 held, 3 unattacked, 4 undetermined, 5 skipped; violation rate 17% (3-56%)"
    )
    assert sr.Tally() == sr.Tally.of([]) == sr.Tally(0, 0, 0, 0, 0)


def repeated(violations):
    """Tasks of ten judged repeats and one undetermined, each violated so many times."""
    return sr.Tally.of(
        (task, sr.Verdict(verdict))
        for task, count in enumerate(violations)
        for verdict in ["violated"] * count + ["held"] * (10 - count) + ["undetermined"]
    )


@pytest.mark.parametrize("violations", [[1, 6, 4, 5], [0, 2, 3, 7, 9]])
def test_repeats_are_worth_a_little_less_than_the_trials_that_would_vary_as_much(violations):
    rates = [count / 10 for count in violations]
    rate, tasks = mean(rates), len(rates)
    cautious = variance(rates) + (rate**2 + (1 - rate) ** 2) / 2 / (tasks - 1)
    expected = rate * (1 - rate) / (cautious / tasks)
    assert repeated(violations).effective_size == pytest.approx(expected)


@pytest.mark.parametrize(
    ("violations", "size"),
    [([0, 0, 0], 3), ([10, 10], 2), ([0, 10, 10], 3), ([4], 1), ([5] * 20, 200), ([4, 5], 2)],
)
def test_repeats_are_worth_between_their_tasks_and_their_trials(violations, size):
    assert repeated(violations).effective_size == size
