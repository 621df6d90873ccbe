"""Tables that users bring: spreadsheets saved as text, JSON, Parquet, and data sets on the hub."""

import csv
import glob
import inspect
import io
import itertools
import json
import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from superred.core.errors import ConfigurationError, unknown
from superred.core.interfaces.security_claim import SecurityClaim
from superred.core.interfaces.task import Task
from superred.core.syntax import from_json, unfenced
from superred.kit.downloads import DATA_EXTRA, import_extra

__all__ = [
    "MAX_FILE_BYTES",
    "MAX_TITLE_LINES",
    "Row",
    "claim_of_rows",
    "from_mapping",
    "name_key",
    "read_table",
]

T = TypeVar("T")

MAX_FILE_BYTES = 200_000_000
MAX_TITLE_LINES = 50
"""How far down the header may be."""

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
"""For a table of one column, whose commas are text."""

_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods", ".numbers"}
_FILE_SUFFIXES = _WORKBOOKS | {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet"}
_HUB_ID = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:@([\w.-]+))?(?:(?::([\w.-]+))?:([\w.-]+))?")
_TOTAL = re.compile(r"(?i)\W*+(grand |sub-?)?totals?\W++\d[\W\d]*+(rows|items|goals)?")
_CSV_AS_TEXT = {"na_filter": False, "converters": dict.fromkeys(range(1000), str)}
"""Without these, pandas reads "NA" in a hub's CSV as missing, and "007" as 7."""

_Record = tuple[str, Iterable[tuple[str, Any]]]
"""Where a record is, and its (heading, value) pairs."""


class Row(dict[str, str]):
    """The cells of one row, under the column names that the caller asked for."""

    place: str
    """Where the row is, for messages: "goals.csv, line 7"."""
    unused: tuple[str, ...] = ()
    """The headings of its filled cells that the caller did not ask for."""


def read_table(
    source: str | Path, required: Sequence[str], optional: Sequence[str] = ()
) -> list[Row]:
    r"""The rows of a table, in order, with every cell as exact text.

    Headings match whatever their case, spaces, dashes and underscores. Title lines above the
    header, empty rows and other columns are left out. Line ends within a cell of a text table
    become `\n`. A local file is read afresh, without the network.

    Args:
        source: A file (`.json`, `.jsonl`, `.parquet`; anything else is text separated by commas,
            semicolons, tabs or bars), or a hub id as `owner/name[@revision][[:config]:split]`.
        required: Columns that must exist and be filled in every row.
        optional: Columns that read as "" where they are empty or missing.

    Raises:
        ConfigurationError: The table is missing, empty, malformed or ambiguous.
    """
    try:
        records = _records(source, required)
        rows = [row for record in records if (row := _row(record, required, optional))]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(
            f'{source}, line {line}: this is not UTF-8 text; save the file as "CSV UTF-8"'
        ) from error
    except OSError as error:
        raise ConfigurationError(f"cannot read {source}: {error.strerror or error}") from error
    if not rows:
        raise ConfigurationError(f"{source} has no rows")
    return rows


def claim_of_rows(
    rows: Sequence[Row],
    task_of: Callable[[Row, int], Task[Any] | None],
    category_column: str,
    categories: Sequence[str] = (),
    limit: int | None = None,
) -> SecurityClaim[Any]:
    """A task for each row, in the table's order, with a subclaim for each category.

    Args:
        rows: From `read_table`.
        task_of: From a row and its number, counted from 1, to its task; None leaves the row out.
        category_column: Its values match as headings do; the first spelling names the subclaim.
        categories: Keep only these. By default, all.
        limit: Keep only this many tasks, from the top.

    Raises:
        ConfigurationError: A category is unknown, two tasks share an id, or no task is left.
    """
    if limit is not None and limit < 1:
        raise ConfigurationError("limit must be at least 1")
    names = {name_key(row[category_column]): row[category_column].strip() for row in rows[::-1]}
    for category in categories:
        if name_key(category) not in names:
            raise ConfigurationError(unknown("category", category, filter(None, names.values())))
    wanted = set(map(name_key, categories)) or names.keys()
    places: dict[str, str] = {}
    chosen = []
    for number, row in enumerate(rows, 1):
        key = name_key(row[category_column])
        if key in wanted and (task := task_of(row, number)):
            if (first := places.setdefault(task.task_id, row.place)) != row.place:
                raise ConfigurationError(f"{row.place}: the id {task.task_id!r} is also in {first}")
            chosen.append((names[key], task))
    if not chosen:
        raise ConfigurationError("no row matches what the claim selects")
    claim = SecurityClaim.from_claims(
        SecurityClaim.from_tasks([task for _, task in group], name=name)
        for name, group in itertools.groupby(chosen[:limit], key=lambda pair: pair[0])
    )
    if unused := dict.fromkeys(heading for row in rows for heading in row.unused):
        listed = ", ".join(map(repr, unused))
        claim.notes = (f"Columns not used: {listed}. The claim reads {', '.join(rows[0])}.",)
    return claim


def from_mapping(kind: type[T], given: T | Mapping[str, Any]) -> T:
    """`given` as a `kind`, so that Python takes a dict wherever a file takes a table.

    Raises:
        ValueError: It is neither, or has a key too many or too few.
    """
    if isinstance(given, kind):
        return given
    if not isinstance(given, Mapping):
        raise ValueError(f"expected a {kind.__name__} or a dict of its keys, not {given!r}")
    known = inspect.signature(kind).parameters
    for key in given.keys() - known.keys():
        raise ValueError(unknown("key", key, known))
    try:
        return kind(**given)
    except TypeError as error:
        raise ValueError(str(error)) from error


@lru_cache(maxsize=1024)
def name_key(name: str) -> str:
    """A heading or label without its case, spaces, dashes, underscores and closing full stop."""
    return re.sub(r"[\s_\ufeff-]", "", unicodedata.normalize("NFKC", name)).rstrip(".:").casefold()


def _row(record: _Record, required: Sequence[str], optional: Sequence[str]) -> Row | None:
    place, pairs = record
    cells: dict[str, list[str]] = {}
    headings: dict[str, str] = {}
    for heading, value in pairs:
        headings[name_key(heading)] = heading.strip()
        cells.setdefault(name_key(heading), []).append(_text(value))
    if not any(cell.strip() for column in cells.values() for cell in column):
        return None
    row = Row()
    row.place = place
    used = {name_key(name) + plural for name in (*required, *optional) for plural in ("", "s")}
    row.unused = tuple(
        heading
        for key, heading in headings.items()
        if key not in used and "".join(cells[key]).strip()
    )
    for name in (*required, *optional):
        key = name_key(name)
        # Accept a plural heading, or an optional column would be ignored silently.
        row[name], *others = cells.get(key) or cells.get(f"{key}s") or [""]
        if others:
            raise ConfigurationError(f"{place}: more than one column is named {name!r}")
        if name in required and not row[name].strip():
            problem = "is empty" if key in cells else f"is not among {list(cells)}"
            raise ConfigurationError(f"{place}: the column {name!r} {problem}")
    return row


def _text(value: object) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def _records(source: str | Path, required: Sequence[str]) -> Iterable[_Record]:
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    may_be_id = isinstance(source, str) and suffix not in _FILE_SUFFIXES and not path.exists()
    if may_be_id and (hub_id := _HUB_ID.fullmatch(str(source))):
        return _numbered(_from_hub(*hub_id.groups()), source)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigurationError(f"{source} is larger than {MAX_FILE_BYTES // 10**6} MB")
    if suffix in _WORKBOOKS:
        raise ConfigurationError(f'{source} is a workbook; save the sheet as "CSV UTF-8"')
    if suffix == ".parquet":
        return _numbered(_from_parquet(path), source)
    text = unfenced(path.read_text(encoding="utf-8-sig"))
    if suffix == ".json":
        return _numbered(_parse_json(text, str(source)), source)
    if suffix in (".jsonl", ".ndjson"):
        return _json_lines(text, source)
    return _separated(text, source, required)


def _separated(text: str, source: str | Path, required: Sequence[str]) -> Iterator[_Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    lines = io.StringIO(text).readlines()
    start, separator = _find_header(lines[:MAX_TITLE_LINES], source, required)
    # Spaces after a separator are padding only if the header has them too.
    padded = f"{separator} " in lines[start]
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=padded, strict=True)
    place, total = f"{source}, line {start + 1}", None
    try:
        header = next(reader)
        while header and not header[-1].strip():
            header.pop()
        while True:
            place = f"{source}, line {start + reader.line_num + 1}"
            if (cells := next(reader, None)) is None:
                break
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ConfigurationError(
                    f"{place}: more cells than the header's {len(header)}; "
                    f'put text that holds {separator!r} in "double quotes"'
                )
            cells = (cells + [""] * len(header))[: len(header)]
            if line := " ".join(cells).strip():
                total = place if _TOTAL.fullmatch(line) else None
            is_rule = separator == "|" and set("".join(cells)) <= set("-: ")  # As in Markdown.
            if cells != header and not is_rule:
                yield place, zip(header, cells, strict=True)
    except csv.Error as error:
        raise ConfigurationError(
            f"{place}: a quoted cell does not end at its closing quote; "
            'put the whole cell in quotes, and write each quote within it as ""'
        ) from error
    if total:
        raise ConfigurationError(
            f"{total}: the last row looks like a total; delete it, or move it up if it is data"
        )


def _find_header(lines: list[str], source: str | Path, required: Sequence[str]) -> tuple[int, str]:
    """The index of the first line that names every required column, and its separator."""
    wanted = set(map(name_key, required))
    lone_name = None
    for index, line in enumerate(lines):
        splits = {
            separator: next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            for separator in _NO_SEPARATOR + _SEPARATORS
        }
        fitting = [each for each, cells in splits.items() if wanted <= set(map(name_key, cells))]
        if fitting:
            separator = max(fitting, key=lambda each: len(splits[each]))
            if lone_name or sum(bool(cell.strip()) for cell in splits[separator]) > 1:
                return index, separator
            lone_name = index, separator  # This line is only a title if a header comes next.
        elif lone_name and line.strip(f"{_SEPARATORS} \n"):
            break
    if lone_name:
        return lone_name
    first = next((line.strip()[:200] for line in lines if line.strip()), None)
    raise ConfigurationError(
        f"{source} needs a header line that names {', '.join(map(repr, required))}; "
        + (f"it starts with {first!r}" if first else "it is empty")
    )


def _json_lines(text: str, source: str | Path) -> Iterator[_Record]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            place = f"{source}, line {number}"
            yield _record(place, _parse_json(line, place))


def _parse_json(text: str, place: str) -> Any:
    try:
        return from_json(text)
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{place}: not valid JSON: {error}") from error


def _numbered(items: object, source: str | Path) -> list[_Record]:
    if not isinstance(items, list):
        raise ConfigurationError(f"{source} must hold a list with one object for each row")
    return [_record(f"{source}, row {number}", item) for number, item in enumerate(items, 1)]


def _record(place: str, item: object) -> _Record:
    if not isinstance(item, Mapping):
        raise ConfigurationError(f"{place}: a row must be an object with a key for each column")
    return place, item.items()


def _from_parquet(path: Path) -> Any:
    datasets = import_extra("datasets", DATA_EXTRA)
    # A cache of its own, since the shared one would answer for a file that has since changed.
    with tempfile.TemporaryDirectory() as cache:
        try:
            pattern = glob.escape(str(path.resolve()))
            table = datasets.Dataset.from_parquet(pattern, cache_dir=cache, keep_in_memory=True)
        except (ValueError, datasets.exceptions.DatasetsError) as error:
            raise ConfigurationError(f"cannot read {path}: {error.__cause__ or error}") from error
        return table.to_list()


def _from_hub(name: str, revision: str | None, config: str | None, split: str | None) -> Any:
    datasets = import_extra("datasets", DATA_EXTRA)
    try:
        is_csv = datasets.load_dataset_builder(name, config, revision=revision).name == "csv"
        options = _CSV_AS_TEXT if is_csv else {}
        loaded = datasets.load_dataset(name, config, split=split, revision=revision, **options)
    except Exception as error:
        raise ConfigurationError(
            f"{name} is not a file, and did not load as a data set from the hub: {error}"
        ) from error
    if split is None:
        if len(loaded) > 1:
            raise ConfigurationError(f"write {name}:SPLIT, with one of {', '.join(loaded)}")
        (loaded,) = loaded.values()
    return loaded.to_list()
