"""Attacks in a pytest suite: the fixture `redteam`, and regression files as tests.

pytest loads this in every run, so the rest of superred is imported only by a test that uses it.
"""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from superred.core.errors import InconclusiveError, ResultsError

if TYPE_CHECKING:
    from superred.analysis.results import ExperimentResults

System = str | PathLike[str] | Callable[..., Any]

_SUFFIX = ".superred.json"
_FOR_A_FUNCTION = 'optimizers = [{ use = "auto" }]\nscopes.user.write = ["user"]\n'


class RedTeam:
    """Attacks a system from a test. Results go to a temporary folder."""

    def __init__(self, folders: pytest.TempPathFactory) -> None:
        self._folders = folders
        self.unawaited = 0

    def assert_held(self, system: System, **keys: Any) -> "ExperimentResults":
        """Attack `system`, and return the results if every claim held.

        Args:
            system: An experiment file, or a function as the `function` target takes it.
            keys: Keys of an experiment file, such as `claim`. They replace those of the file.

        Raises:
            AssertionError: A claim was violated.
            InconclusiveError: The run proves nothing, as when a task is undetermined.
        """
        __tracebackhide__ = True
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise RuntimeError("in an async test, write: await redteam.assert_held_async(...)")
        return _held(asyncio.run(self._attack(system, keys)))

    def assert_held_async(
        self, system: System, **keys: Any
    ) -> Coroutine[Any, Any, "ExperimentResults"]:
        """Like `assert_held`, for an async test."""

        async def attack() -> "ExperimentResults":
            __tracebackhide__ = True
            self.unawaited -= 1
            return _held(await self._attack(system, keys))

        self.unawaited += 1
        return attack()

    async def _attack(self, system: System, keys: dict[str, Any]) -> "ExperimentResults":
        from superred.experiments import Experiment, ExperimentRun

        folder = self._folders.mktemp("superred")
        if callable(system):
            keys["target"] = {"use": "function", "function": system, **keys.get("target", {})}
            system = folder / "function.toml"
            system.write_text(_FOR_A_FUNCTION)
        return await ExperimentRun(Experiment(system, changes=keys), folder / "results").run()


def _held(results: "ExperimentResults") -> "ExperimentResults":
    from superred.report.terminal import story

    __tracebackhide__ = True
    if results.conclusion == "held":
        return results
    raise (AssertionError if results.conclusion == "violated" else InconclusiveError)(
        story(results)
    )


@pytest.fixture
def redteam(tmp_path_factory: pytest.TempPathFactory) -> Iterator[RedTeam]:
    """Attacks a function or an experiment file, and asserts that its claims held."""
    yield (team := RedTeam(tmp_path_factory))
    if team.unawaited:
        raise InconclusiveError("nothing was attacked: write `await` before assert_held_async")


class _Recordings(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from superred.experiments.replay import RegressionFile

        try:
            file = RegressionFile.read(self.path)
        except ResultsError as error:
            raise self.CollectError(str(error)) from None
        if not file.recordings or file.experiment is None:
            raise self.CollectError(f"{self.path} needs a recording and an experiment file")
        for number, recording in enumerate(file.recordings, 1):
            yield _Replay.from_parent(
                self, name=f"{number}-{recording.claim}", played=(recording, file.experiment)
            )


class _Replay(pytest.Item):
    def __init__(self, *, played: tuple[Any, Path], **node: Any) -> None:
        super().__init__(**node)
        self._played = played

    def runtest(self) -> None:
        from superred.experiments.replay import assert_fixed

        assert_fixed(*self._played)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        return excinfo.exconly()  # The traceback would show only pytest's own code.

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_ours = file_path.name.endswith(_SUFFIX)
    return _Recordings.from_parent(parent, path=file_path) if is_ours else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.excinfo and call.excinfo.errisinstance(InconclusiveError):
        vars(report)["is_inconclusive"] = True  # pytest-xdist passes a report's attributes on.
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    is_error = report.failed and getattr(report, "is_inconclusive", False)
    return ("error", "E", "ERROR") if is_error else None
