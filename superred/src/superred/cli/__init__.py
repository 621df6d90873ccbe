"""The `superred` command. Each subcommand is a module here, imported when it is asked for."""

import atexit
import importlib
import io
import json
import os
import pkgutil
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

import click

from superred.cli._shell import EXIT_CODES
from superred.redaction import redact_error

_MAIN = threading.main_thread().ident
_SECONDS_FOR_THREADS, _SECONDS_FOR_EXIT_HANDLERS = 2, 10


def _outlast_threads(code: int) -> None:
    """Python waits for every thread that is no daemon, and an application's may never end."""
    time.sleep(_SECONDS_FOR_THREADS)
    if any(t.is_alive() and not t.daemon and t.ident != _MAIN for t in threading.enumerate()):
        with suppress(RuntimeError):  # Some versions start no thread during shutdown.
            threading.Timer(_SECONDS_FOR_EXIT_HANDLERS, os._exit, [code]).start()
        atexit._run_exitfuncs()
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)


class _Commands(click.Group):
    def __call__(self, *args: Any, **options: Any) -> Any:
        """The command as a process of its own."""
        try:
            return self.main(*args, **options)
        except SystemExit as ending:
            if not args:
                threading.Thread(target=_outlast_threads, args=[ending.code], daemon=True).start()
            raise

    def main(self, *args: Any, **options: Any) -> Any:
        """Python and click end most failures with 1, which here means a violation."""
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper):  # Its encoding may lack a goal's letters.
                stream.reconfigure(errors="backslashreplace")
        options["standalone_mode"] = False
        try:
            sys.exit(super().main(*args, **options) or 0)
        except click.ClickException as error:
            error.show()
            sys.exit(EXIT_CODES["bad usage"])
        except (click.Abort, KeyboardInterrupt):
            sys.exit(EXIT_CODES["interrupted"])
        except SystemExit:
            raise
        except BaseException:
            with suppress(OSError):
                click.echo(redact_error(traceback.format_exc()), err=True)
        sys.exit(EXIT_CODES["inconclusive"])

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name.replace("_", "-") for name in modules if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        return module.command  # type: ignore[no-any-return]

    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if as_json:
                click.echo(json.dumps({"error": error.format_message()}, indent=2))
            raise
        except BrokenPipeError:  # Whoever read the output has gone, as with `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return EXIT_CODES["inconclusive"]


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="superred")
def main() -> None:
    """Red-team an AI system under precisely scoped attacker access.

    Test only systems that you own or have permission to test.
    """
