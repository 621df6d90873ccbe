"""What all commands share: `--json`, exit codes, errors and Ctrl-C."""

import asyncio
import atexit
import functools
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from superred.core.errors import ConfigurationError, ResultsError
from superred.core.text import printable
from superred.redaction import print_json, redact, redact_error
from superred.settings.private import spare_paths

if TYPE_CHECKING:
    from superred.experiments import Experiment

T = TypeVar("T")

EXIT_CODES = {"held": 0, "violated": 1, "bad usage": 2, "inconclusive": 3, "interrupted": 130}
_ENDINGS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


class Output(NamedTuple):
    """What a command has to say, for people and for programs."""

    text: str
    data: dict[str, Any]
    exit_code: int = 0


def reports(action: Callable[..., Output]) -> Callable[..., None]:
    """Gives a command `--json`, prints its `Output`, and turns its errors into exit codes."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(action)
    def command(as_json: bool, **arguments: Any) -> None:
        # Tasks leave little cyclic garbage, so looking for it as often as usual is wasted time.
        gc.set_threshold(50_000, 10, 10)
        atexit.register(gc.freeze)  # Nor need Python go through all objects once more as it ends.
        failed = True
        try:
            with _stdout_to_stderr() if as_json else nullcontext():
                output, failed = action(**arguments), False
        except (ConfigurationError, ResultsError, click.UsageError) as error:
            output = _failure(f"Error: {error}", "bad usage")
        except KeyboardInterrupt:
            output = _failure("Interrupted.", "interrupted")
        except BaseException:  # Python's own exit code, 1, would read as a violation.
            output = _failure(redact_error(traceback.format_exc()), "inconclusive")
        spare_paths(*arguments.values())
        if as_json:
            print_json(output.data)
        if failed or not as_json:
            echo(output.text, err=failed)
        sys.exit(output.exit_code)

    return command


def echo(text: str, *, err: bool = False) -> None:
    """Print `text` without any known secret, and with nothing that a terminal would act on."""
    click.echo("\n".join(map(printable, redact(text).split("\n"))), err=err)


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run `work`. A signal to end cancels it, and then raises `KeyboardInterrupt`."""

    def interrupt(number: int, frame: object) -> None:
        if number != signal.SIGTERM:  # A closing terminal and its shell each send a hangup.
            signal.signal(number, lambda *_: None)
        signal.raise_signal(signal.SIGINT)

    with suppress(ValueError):  # Only the main thread can take signals.
        for number in signal.Signals:
            # `nohup` asks for a hangup to be ignored.
            if number.name in _ENDINGS and signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, interrupt)
        # A background job starts with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Not on uvloop, under which a child cannot open /dev/stdin, and `nest_asyncio` fails.
    return asyncio.run(work)


def load_models(experiment: "Experiment") -> None:
    """Call this before progress is shown, since a download draws bars of its own."""
    from superred.experiments.runner import load_local_models

    run_async(load_local_models(experiment))


def _failure(message: str, kind: str) -> Output:
    return Output(message, {"error": message.removeprefix("Error: ")}, EXIT_CODES[kind])


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Whatever modules, their libraries or their child processes print stays out of the JSON."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
