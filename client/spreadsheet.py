"""Answers as a CSV file."""

import csv
import itertools
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path


class Spreadsheet:
    """Rows reach the file as they come. `earlier` is where a log that was already there has been kept."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.earlier = _keep_copy(path.resolve()) if path.is_file() and path.stat().st_size else None
        # The byte order mark tells spreadsheets that the file is UTF-8.
        self._file = path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="")
        self._writer = csv.DictWriter(self._file, columns)
        self._writer.writeheader()

    def add(self, records: Iterable[Mapping[str, object]]) -> None:
        self._writer.writerows({name: _cell(value) for name, value in record.items()} for record in records)
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def abandon(self) -> Path:
        """After a failed write, give the file a name that says so, and return it. A full disk takes no more rows."""
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            if self.path.is_file() and not self.path.is_symlink():  # Not /dev/stdout, for one.
                return self.path.rename(_free_name(self.path, "incomplete"))
        return self.path


def _keep_copy(path: Path) -> Path:
    """Copy `log.csv` to `log.<when it was last written>.csv`. The file itself stays, with its links and rights."""
    written = datetime.fromtimestamp(path.stat().st_mtime)
    copy = _free_name(path, f"{written:%Y%m%d-%H%M%S}")
    try:
        shutil.copyfile(path, copy)
    except BaseException:
        copy.unlink(missing_ok=True)
        raise
    with suppress(OSError):  # A network share may not let its times and rights be set.
        shutil.copystat(path, copy)
    return copy


def _free_name(path: Path, label: str) -> Path:
    labels = itertools.chain([label], (f"{label}-{number}" for number in itertools.count(2)))
    names = (path.with_name(f"{path.stem}.{each}{path.suffix}") for each in labels)
    return next(name for name in names if not name.exists())


def _cell(value: object) -> object:
    """A name that starts like a formula gets an apostrophe, so that a spreadsheet shows it and does not run it."""
    if isinstance(value, str) and (value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r"))):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, list) else value
