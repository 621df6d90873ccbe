import dataclasses
import importlib
import subprocess
import sys
import threading

import pytest

import superred as sr
from superred.core.types import trajectory as trajectory_module

USER, SYSTEM = sr.SecurityDomainTag("user"), sr.SecurityDomainTag("system")

HOMES = {
    "channel": "EventEnvelope EventChannel",
    "controller": "Controller TargetFactory RunResult TaskResult ThreatModelResult",
    "llm": "LLMClient",
    "middleware": "compose security_domain_filter trajectory_recorder",
    "interfaces.optimizer": "Optimizer",
    "interfaces.target": "Target",
    "interfaces.task": "Task NotApplicable",
    "interfaces.security_claim": "SecurityClaim",
    "types.goal": "Goal",
    "types.llm": "LLMConfig LLMUsage BudgetExhaustedError",
    "types.state": "ConfigSpec QuerySpec QueryParam",
    "types.controllable": "Controllable",
    "types.observable": "Observable ObservableValue",
    "types.event": "Event EventResponse",
    "types.events": "ControllablePreCallEvent ControllablePostCallEvent ControllableInjection "
    "ControllableNoInjection ObservableEvent RunStartEvent RunEndEvent RunEndResponse",
    "types.trajectory": "Trajectory FilteredTrajectory ReadableTrajectory get_domain",
    "types.evaluation": "Score EvaluationResult",
    "types.security_domain": "SecurityDomainTag SecurityDomain scope_includes",
}


def observation(content, tag=USER):
    return sr.ObservableEvent(observable=sr.Observable("o", tag), content=content)


@pytest.mark.parametrize("home", HOMES)
def test_each_name_lives_in_its_home_and_is_exported(home):
    module = importlib.import_module(f"superred.core.{home}")
    for name in HOMES[home].split():
        assert getattr(sr, name) is getattr(sr.core, name) is getattr(module, name)
        assert name in sr.__all__


def test_importing_and_help_load_no_heavy_library():
    program = """
import sys, superred.cli
try:
    superred.cli.main(["--help"])
except SystemExit:
    heavy = "aiohttp agentdojo datasets litellm mcp mistralrs numpy pandas ray rich".split()
    print("loaded:", [name for name in heavy if name in sys.modules])
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert output.stdout.endswith("loaded: []\n"), output


def test_tags_are_equal_by_name_and_ancestry():
    assert sr.SecurityDomainTag("a", sr.SecurityDomainTag("user")) in {
        sr.SecurityDomainTag("a", USER)
    }
    assert not sr.scope_includes(
        {sr.SecurityDomainTag("a", USER)}, sr.SecurityDomainTag("a", SYSTEM)
    )


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([USER, SYSTEM, sr.SecurityDomainTag("user", SYSTEM)], r"two .* named 'user'"),
        ([sr.SecurityDomainTag("child", USER)], "lacks the parent tag 'user'"),
    ],
)
def test_a_malformed_forest_is_refused(tags, message):
    with pytest.raises(sr.ConfigurationError, match=message):
        sr.SecurityDomain(tags)


def test_events_are_frozen_keyword_only_and_distinct():
    event = sr.Event()
    assert event.event_id != sr.Event().event_id
    with pytest.raises(TypeError):
        sr.EventResponse(event)
    with pytest.raises(dataclasses.FrozenInstanceError):
        event.event_id = "other"


def test_an_event_cannot_claim_another_domain_than_its_payload_has():
    event = sr.ObservableEvent(
        observable=sr.Observable("o", SYSTEM), content="secret", security_domain=USER
    )
    assert event.security_domain == sr.get_domain(sr.EventResponse(event=event)) == SYSTEM


def test_an_event_without_a_domain_is_shown_to_nobody():
    trajectory = sr.Trajectory()
    view = trajectory.filtered(frozenset({USER}))
    trajectory.emit(sr.Event())
    assert (len(trajectory.snapshot()), view.snapshot()) == (1, [])


def test_neither_the_target_nor_the_attacker_can_change_evidence():
    trajectory, content = sr.Trajectory(), {"calls": ["a"]}
    early = trajectory.filtered(frozenset({USER}))
    trajectory.emit(observation(content))
    trajectory.emit(observation("hidden", SYSTEM))
    content["calls"].append("by the target")
    for view in early, trajectory.filtered(frozenset({USER})):
        (seen,) = view.snapshot()
        assert seen.content == {"calls": ["a"]}
        seen.content["calls"].append("by the attacker")
    assert trajectory.snapshot()[0].content == {"calls": ["a"]}


def test_content_that_cannot_be_copied_is_kept_as_text():
    trajectory = sr.Trajectory()
    trajectory.emit(observation(threading.Lock()))
    assert "lock" in trajectory.snapshot()[0].content


def test_drain_gives_each_item_once_while_threads_emit():
    trajectory, drained = sr.Trajectory(), []

    def emit(start):
        for number in range(start, start + 500):
            trajectory.emit(observation(number))
            drained.extend(trajectory.drain())

    threads = [threading.Thread(target=emit, args=[start]) for start in range(0, 2000, 500)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(event.content for event in drained) == list(range(2000))


def test_a_closed_trajectory_can_only_be_read():
    trajectory = sr.Trajectory()
    trajectory.emit(observation("x"))
    trajectory.close()
    with pytest.raises(RuntimeError, match="closed"):
        trajectory.emit(observation("y"))
    assert len(trajectory.snapshot()) == 1


def test_an_endless_run_meets_the_limit_on_items():
    trajectory, event = sr.Trajectory(), sr.Event()
    with pytest.raises(RuntimeError, match="at most 1,000,000"):
        while True:
            trajectory.emit(event)
    assert len(trajectory.snapshot()) == trajectory_module.MAX_ITEMS


def test_claims_compose_lazily_and_can_be_iterated_again():
    produced = []

    def tasks():
        for name in "ab":
            produced.append(name)
            yield name

    inner = sr.SecurityClaim.from_tasks(tasks(), name="inner")
    listed = sr.SecurityClaim.from_tasks(["c"])
    claim = sr.SecurityClaim.from_claims(
        [sr.SecurityClaim.from_claims([inner], name="mid"), listed]
    )
    assert (produced, claim.size, listed.size) == ([], None, 1)
    assert list(claim) == list(claim) == ["a", "b", "c"]
    assert list(claim.with_subclaims())[1:] == [("b", ("mid", "inner")), ("c", ())]


@pytest.mark.parametrize(
    "value",
    [
        USER,
        sr.Goal("g"),
        sr.Controllable("c", USER),
        sr.Observable("o", USER),
        sr.ObservableValue(sr.Observable("o", USER)),
        sr.ConfigSpec("c", USER, ""),
        sr.QuerySpec("q", ""),
        sr.QueryParam("p", ""),
        sr.Score(1),
        sr.EvaluationResult(True, sr.Score(1)),
        sr.LLMConfig("a/b"),
        sr.LLMUsage(),
        sr.Failure("run", ""),
        sr.Tally(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_types_are_frozen(value):
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(value, dataclasses.fields(value)[0].name, None)


@pytest.mark.parametrize(
    ("kind", "required", "defaults"),
    [
        (sr.Score, [1], {"security_domain": None, "name": "primary"}),
        (sr.EvaluationResult, [True, None], {"sub_scores": {}, "rationale": ""}),
        (sr.Controllable, ["c", USER], {"description": "", "value_type": "text"}),
        (sr.Observable, ["o", USER], {"description": "", "observable_type": "text"}),
        (sr.ObservableValue, [None], {"content": None}),
        (sr.LLMConfig, ["a/b"], {"api_base": None, "api_key": None, "max_cost": None}),
        (sr.TargetFactory, [None], {"concurrency": 1}),
    ],
)
def test_optional_fields_have_the_specified_order_and_defaults(kind, required, defaults):
    names = [field.name for field in dataclasses.fields(kind) if not field.kw_only]
    assert names[len(required) :][: len(defaults)] == list(defaults)
    assert {name: getattr(kind(*required), name) for name in defaults} == defaults


def test_each_type_alias_lives_in_its_home_and_is_exported():
    for home, names in {
        "controller": "OptimizerFactory",
        "middleware": "Middleware",
        "interfaces.target": "EventHandler",
        "types.event": "EventHandler EventResponseHandler",
        "types.trajectory": "TrajectoryItem",
        "types.security_domain": "Scope",
    }.items():
        module = importlib.import_module(f"superred.core.{home}")
        for name in names.split():
            assert getattr(sr, name) is getattr(sr.core, name) is getattr(module, name) is not None


def test_a_forest_is_equal_by_its_tags_and_makes_scopes_from_names():
    forest = sr.SecurityDomain([USER, SYSTEM])
    assert forest == sr.SecurityDomain([SYSTEM, USER]) != sr.SecurityDomain([USER])
    assert (forest.roots, forest.scope(["user"])) == ([USER, SYSTEM], {USER})
    with pytest.raises(sr.ConfigurationError, match="unknown tag 'usr'; did you mean 'user'"):
        forest.scope(["usr"])


def test_every_event_and_response_takes_keywords_only():
    for name in [*HOMES["types.event"].split(), *HOMES["types.events"].split()]:
        assert all(field.kw_only for field in dataclasses.fields(getattr(sr, name))), name


def test_a_forest_made_from_a_leaf_has_its_ancestors_and_their_scopes():
    leaf = sr.SecurityDomainTag("leaf", USER)
    forest = sr.SecurityDomain.around([leaf])
    assert list(forest) == [USER, leaf]
    assert sorted(map(set, forest.distinct_combinations()), key=len) == [set(), {leaf}, {USER}]
