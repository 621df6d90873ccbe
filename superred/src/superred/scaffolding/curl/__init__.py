"""Turns a pasted curl command into the `[target]` table of an experiment file."""

from superred.scaffolding.curl.command import read_command
from superred.scaffolding.curl.message import UnknownMessageError
from superred.scaffolding.curl.table import HttpTable

__all__ = ["HttpTable", "UnknownMessageError", "read_command"]
