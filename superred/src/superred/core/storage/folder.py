"""A results folder: one writer at a time, whole files only, and nothing overwritten."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from superred import fast_json
from superred.core.errors import CannotResumeError, ResultsError
from superred.redaction import redacted_json

FORMAT = 3
"""The version of everything stored. Every later release must still read each earlier one."""

EARLIER = "earlier"

_DRAFT = ".part"
_CHECKSUM = b',"checksum":"%08x"}'
_CHECKSUM_LENGTH = len(_CHECKSUM % 0)


class NewerFormatError(ResultsError):
    """A file was written by a later release."""


def stored_form(data: dict[str, Any], *, indent: int | None = None) -> bytes:
    """`data` with the format version, and without any known secret.

    Without `indent` it is a record, whose last field is a checksum of the bytes before it.
    """
    text = redacted_json({"format": FORMAT, **data}, indent=indent).encode()
    return text if indent else _sealed(text[:-1])


def _sealed(start: bytes) -> bytes:
    return start + _CHECKSUM % zlib.crc32(start)


def read_json(path: str | Path, *, is_record: bool = False) -> dict[str, Any]:
    """One stored file. A record must match its checksum.

    Raises:
        ResultsError: It is missing, damaged or from a later release.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            return parsed(file.read(), path, is_record=is_record)
    except OSError as error:
        raise ResultsError(f"cannot read {path}: {error}") from None


def parsed(content: bytes, path: str | Path, *, is_record: bool = False) -> dict[str, Any]:
    """What `read_json` gives for this `content` of `path`."""
    try:
        data: dict[str, Any] = fast_json.decoded(content)
    except (ValueError, RecursionError) as error:
        raise ResultsError(f"cannot read {path}: {error}") from None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise ResultsError(f"cannot read {path}: it has no format number")
    if is_record and (
        2 <= data["format"] <= FORMAT or b'"checksum":"' in content[-_CHECKSUM_LENGTH:]
    ):
        content = content.rstrip()
        if _sealed(content[:-_CHECKSUM_LENGTH]) != content:
            raise ResultsError(f"cannot read {path}: it has changed since it was written")
    if data["format"] > FORMAT:
        raise NewerFormatError(f"{path} has format {data['format']}; upgrade superred to read it")
    return data


class ResultsFolder:
    """Holds the folder's lock while it is entered.

    Args:
        path: The folder, which is made if need be and may hold other files.
        manifest: The name of the file that marks results in it, and says how they were made.
        contents: The names of the other files and folders that belong to those results.
        lock: False for a folder inside one whose lock is held.
    """

    def __init__(
        self, path: Path, manifest: str, contents: Iterable[str], *, lock: bool = True
    ) -> None:
        self.path = path.absolute()
        self._manifest, self._contents = manifest, list(contents)
        self.has_own_lock = lock
        self.on_exit = ExitStack()

    def __enter__(self) -> Self:
        from filelock import FileLock, Timeout

        with self.writing():
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.path / ".lock", thread_local=False)
            try:
                if self.has_own_lock:
                    self._lock.acquire(timeout=0)
                    self.on_exit.callback(self._lock.release)
            except Timeout:
                raise ResultsError(f"another run is writing to {self.path}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self.on_exit.close()

    def has_results(self) -> bool:
        return (self.path / self._manifest).exists()

    def manifest_to_resume(self) -> dict[str, Any]:
        """The stored manifest.

        Raises:
            ResultsError: It is damaged, or its format says too little to tell what has changed.
        """
        manifest = read_json(self.path / self._manifest)
        if manifest["format"] < 2:
            raise self.cannot_resume(
                "an earlier release wrote it, and did not record all its settings"
            )
        return manifest

    def cannot_resume(self, change: str) -> ResultsError:
        return CannotResumeError(
            f"cannot resume {self.path}: {change}. Run without resume to start afresh; "
            "the earlier results are then set aside."
        )

    def clear(self) -> None:
        """Set earlier results aside, whole."""
        present = [name for name in self._contents if (self.path / name).exists()]
        if self.has_results():
            self.set_aside([*present, self._manifest])
        elif present:
            raise ResultsError(
                f"{self.path} holds {present[0]!r}, which is not from superred; use another folder"
            )

    def set_aside(self, names: list[str]) -> None:
        """Move these files and folders into a new folder under `earlier/`."""
        destination = self.path / EARLIER / datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
        with self.writing():
            for name in names:
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(destination / name)

    def write_json(self, name: str, data: dict[str, Any]) -> None:
        self.write(name, stored_form(data, indent=2))

    def write(self, name: str, content: bytes) -> None:
        """Write by rename, so that a reader sees the whole file or none of it."""
        draft = f"{self.path}/{_DRAFT}"
        with self.writing():
            with open(draft, "wb", buffering=0) as file:
                try:
                    while content:
                        content = content[file.write(content) :]
                except OSError:
                    os.unlink(draft)
                    raise
            os.replace(draft, f"{self.path}/{name}")

    def amend(self, name: str, ending: dict[str, Any]) -> None:
        """Replace the last fields of a record, from the first key of `ending` on.

        It takes one write that covers all the old fields, so a kill leaves either record whole.
        """
        with self.writing(), open(f"{self.path}/{name}", "r+b", buffering=0) as file:
            content = file.read()
            if _sealed(old := content[:-_CHECKSUM_LENGTH]) == content:  # Or it stays damaged.
                start = old.rindex(f',"{next(iter(ending))}":'.encode()) + 1
                new = (old[:start] + redacted_json(ending).encode()[1:-1]).ljust(len(old))
                file.seek(start)
                file.write(_sealed(new)[start:])

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ResultsError(f"cannot write results to {self.path}: {error}") from None
