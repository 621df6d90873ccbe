import asyncio
import json
import os
import subprocess
import sys

import pytest


class Project:
    """A folder with an experiment file, in which the real command runs."""

    def __init__(self, folder):
        self.folder = folder
        self.file, self.results = folder / "experiment.toml", folder / "out"
        self.prefix, self.environment = [], {}

    def start(self, *arguments):
        return subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "superred", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def superred(self, *arguments):
        with self.start(*arguments) as process:
            process.out, process.err = process.communicate()
        process.json = json.loads(process.out) if "--json" in arguments else None
        return process

    def run(self, *arguments):
        return self.superred("run", self.file.name, "--results-dir", self.results.name, *arguments)


@pytest.fixture(autouse=True)
def no_wait_for_memory(monkeypatch):
    """Each scan would idle for seconds, in case memory is written late. The claim tests that."""
    monkeypatch.setattr("superred_cross_user_claim.claim.sleep", lambda _: asyncio.sleep(0))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
