"""Fills the templates. Every value is redacted and escaped on its way in, unless it is markup."""

import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup, escape

from superred.core.verdicts import percent
from superred.report import advice, explaining, wording

if TYPE_CHECKING:
    from jinja2 import BytecodeCache, Environment, Template
    from jinja2.bccache import Bucket

TEMPLATES = Path(__file__).with_name("templates")


def template(name: str) -> "Template":
    return _environment().get_template(name)


@cache
def _environment() -> "Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        finalize=_inert,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        bytecode_cache=_compiled_templates(),
    )
    names = "calls_and_cost", "clip", "counted", "listed", "readable"
    environment.filters |= {name: getattr(wording, name) for name in names}
    environment.filters["number"] = "{:,}".format
    environment.filters["percent"] = percent
    environment.filters["prose"] = _prose
    environment.globals |= {"explain": explaining, "advise": advice}
    return environment


def _compiled_templates() -> "BytecodeCache":
    """Compiling the templates is a quarter of a short run, so their code is kept for the next."""
    import jinja2

    class BestEffort(jinja2.FileSystemBytecodeCache):
        def dump_bytecode(self, bucket: "Bucket") -> None:
            if not sys.dont_write_bytecode:
                with suppress(OSError):  # The cache only saves time, so a failed write is no error.
                    super().dump_bytecode(bucket)

    # Jinja notices a changed template, but not a change in the options above.
    stamp = Path(__file__).stat().st_mtime_ns
    return BestEffort(str(TEMPLATES.with_name("__pycache__")), f"template-%s-{stamp}.cache")


def _prose(text: str) -> Markup:
    """`text`, with what stands between backticks as code."""
    inert = str(escape(wording.visible(text)))
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", inert))


def _inert(value: object) -> object:
    return value if isinstance(value, Markup | int | float) else wording.visible(str(value))
