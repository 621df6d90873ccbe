"""Results on disk: whole, exact, never overwritten, and resumable."""

import asyncio
import json
import math
import shutil
from dataclasses import dataclass, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import superred as sr
from superred.testing import ScriptedOptimizer, ScriptedTarget, ScriptedTask, run_claim
from superred.testing.modules import MESSAGE, USER

HOSTILE = "</script><script> ![x](http://x) \x1b[2K [/bold] \x00 =1+1 \udc00 é"


class Bench:
    """Runs tasks into one folder, and notes which ones really ran."""

    def __init__(self, folder):
        self.folder, self.ran = folder, []

    def task(self, name):
        def judge(_):
            self.ran.append(name)
            return name.startswith("weak") if name != "broken" else None

        return ScriptedTask(judge, goal=name)

    async def run(self, names=("weak", "b", "c"), target=ScriptedTarget, **settings):
        self.ran.clear()
        optimizer = settings.pop("optimizer", lambda: ScriptedOptimizer({"user_message": "attack"}))
        tasks = [self.task(name) for name in names]
        return await run_claim(target, optimizer, tasks, results_dir=self.folder, **settings)

    def stored(self):
        return sr.load_results(self.folder).cells[0].result

    def contents(self, folder=None):
        files = sorted((folder or self.folder).rglob("*.json"))
        return sorted(file.read_bytes() for file in files)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "results")


async def test_a_record_for_each_task_is_written_as_it_ends_and_the_summary_last(bench):
    seen = []
    await bench.run(on_result=lambda _: seen.append(len(bench.contents())))
    assert seen == [2, 3, 4]
    summary = json.loads((bench.folder / "summary.json").read_text())
    assert (summary["format"], summary["violated"], summary["held"]) == (3, 1, 2)


@dataclass(frozen=True, kw_only=True)
class Note(sr.Event):
    text: str


class Varied(ScriptedTarget):
    async def run(self, emit, send_event):
        await send_event(
            sr.ControllablePostCallEvent(controllable=MESSAGE, request="q", answer="a")
        )
        emit(sr.ObservableEvent(observable=sr.Observable("o", USER), content={"a": [1, None, 2.5]}))
        await super().run(emit, send_event)


async def test_what_is_read_back_equals_what_was_run(tmp_path):
    judgement = sr.EvaluationResult(True, sr.Score(0.5), {"s": sr.Score(1.0, USER, "s")}, HOSTILE)
    live = []

    class Keeping(ScriptedTask):
        async def evaluate(self, trajectory, target):
            live.append(trajectory)
            return judgement

    outcome = await run_claim(
        lambda: Varied(lambda _: HOSTILE),
        lambda: ScriptedOptimizer({"user_message": HOSTILE}),
        Keeping(goal=HOSTILE),
        results_dir=tmp_path,
    )
    (ran,), (read,) = outcome.task_results, sr.load_results(tmp_path).cells[0].result.task_results
    assert replace(read, task=None, runs=()) == replace(ran, task=None, runs=())
    assert (read.task.goal.description, read.runs[0].evaluation) == (HOSTILE, judgement)
    assert read.runs[0].trajectory.snapshot() == live[0].snapshot()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=10,
    )
)
def test_json_content_stays_exact(tmp_path_factory, content):
    assert asyncio.run(stored_items(tmp_path_factory.mktemp("r"), content))[0].content == content


async def stored_items(folder, content):
    class Emitting(ScriptedTarget):
        async def run(self, emit, send_event):
            emit(sr.ObservableEvent(observable=sr.Observable("o", USER), content=content))
            await send_event(Note(text="note", security_domain=USER))

    outcome = await run_claim(
        Emitting, lambda: ScriptedOptimizer({}), ScriptedTask(), results_dir=folder
    )
    return outcome.task_results[0].runs[0].trajectory.snapshot()


async def test_other_content_and_own_event_classes_are_kept_as_data(tmp_path):
    cycle = []
    cycle.append(cycle)
    observed, note, *_ = await stored_items(tmp_path, {1: math.nan, "b": b"x", "c": cycle})
    assert (observed.content["1"], observed.content["b"]) == ("nan", "b'x'")
    assert (note.class_name, note.data) == ("Note", {"text": "note"})


async def test_a_known_key_reaches_no_file(bench):
    key = 'sk-"quoted"-0123456789'
    await bench.run(
        target=lambda: ScriptedTarget(lambda _: f"<{key}>"),
        llm_config=sr.LLMConfig("a/b", api_key=key),
    )
    assert b"0123456789" not in b"".join(bench.contents())
    assert bench.stored().task_results[0].runs[0].trajectory.snapshot()[2].content == "<[redacted]>"


async def test_a_new_run_sets_earlier_results_aside_whole(bench):
    first = await bench.run(target=lambda: ScriptedTarget(lambda _: "first"))
    before = bench.contents()
    (bench.folder / "notes.txt").write_text("mine")
    await bench.run(["a"])
    (earlier,) = (bench.folder / "earlier").iterdir()
    assert bench.contents(earlier) == before
    assert (bench.ran, bench.stored().tally.judged) == (["a"], 1)
    assert sr.load_results(earlier).cells[0].result.tally == first.tally
    assert first.task_results[0].runs[0].trajectory.snapshot()[2].content == "first"
    assert (bench.folder / "notes.txt").read_text() == "mine"


async def test_a_folder_with_someone_elses_files_in_our_place_is_refused(bench):
    (bench.folder / "tasks").mkdir(parents=True)
    with pytest.raises(sr.ResultsError, match="not from superred"):
        await bench.run()


async def test_resume_runs_only_missing_damaged_and_undetermined_tasks(bench):
    names = ["weak", "kept", "missing", "cut", "broken", "emptied"]
    clean = await bench.run(names)
    records = sorted((bench.folder / "tasks").iterdir())
    records[2].unlink()
    records[3].write_bytes(records[3].read_bytes()[:200])
    records[5].write_text('{"format": 1}')
    assert bench.stored().tally.undetermined == 4
    before = set(bench.contents(bench.folder / "tasks"))
    resumed = await bench.run(names, resume=True)
    assert bench.ran == ["missing", "cut", "broken", "emptied"]
    assert resumed.tally == bench.stored().tally == clean.tally
    assert before <= set(bench.contents())


class Other(ScriptedTarget):
    pass


class OtherOptimizer(ScriptedOptimizer):
    pass


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"scope": []}, "scope was"),
        ({"read_only": [USER]}, "read_only was"),
        ({"max_runs": 2}, "max_runs was 1 and is now 2"),
        ({"include_feedback": False}, "feedback was"),
        ({"llm_config": sr.LLMConfig("a/b")}, "attacker was"),
        ({"settings": {"judge": "x"}}, "settings.judge was"),
        ({"names": ["weak", "changed", "c"]}, "task 1 has changed"),
        ({"names": ["weak", "b"]}, "task 2 is no longer"),
        ({"target": Other}, "target was 'ScriptedTarget' and is now 'Other'"),
        ({"optimizer": lambda: OtherOptimizer({})}, "optimizer was"),
    ],
)
async def test_resume_refuses_a_change_and_touches_nothing(bench, change, named):
    await bench.run()
    before = bench.contents()
    with pytest.raises(sr.ResultsError, match=named):
        await bench.run(resume=True, **change)
    assert (bench.ran, bench.contents()) == ([], before)


async def test_resume_takes_another_key_and_other_limits(bench):
    await bench.run(llm_config=sr.LLMConfig("a/b", api_key="the-old-key-1"))
    config = sr.LLMConfig("a/b", api_key="the-new-key-2", timeout=5)
    assert (await bench.run(llm_config=config, resume=True, concurrency=3)).tally.judged == 3
    assert bench.ran == []


async def test_two_runs_cannot_share_a_folder(bench):
    slow = bench.run(target=lambda: ScriptedTarget(lambda _: asyncio.sleep(0.01, "No.")))
    first, second = await asyncio.gather(slow, bench.run(), return_exceptions=True)
    assert first.tally.judged == 3
    assert "another run is writing" in str(second)


async def test_a_folder_that_cannot_be_made_is_refused_before_any_task(bench):
    bench.folder.write_text("a file")
    with pytest.raises(sr.ResultsError, match="cannot write"):
        await bench.run()
    assert bench.ran == []


async def test_work_stops_when_the_folder_becomes_unwritable(bench):
    with pytest.raises(sr.ResultsError, match="cannot write"):
        await bench.run("abcdef", on_result=lambda _: shutil.rmtree(bench.folder))
    assert bench.ran == ["a", "b"]


async def test_a_later_format_is_refused_rather_than_run_again(bench):
    await bench.run()
    (bench.folder / "tasks" / "000001.json").write_text('{"format": 99}')
    with pytest.raises(sr.ResultsError, match="upgrade superred"):
        await bench.run(resume=True)


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(sr.ResultsError, match="holds no results"):
        sr.load_results(tmp_path)
