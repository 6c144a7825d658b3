"""Read annotation files, with errors that name the file and the cause."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.imaging import images
from .shapes import Size


def read_text(path: Path) -> str:
    try:
        text = images.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8")
    return text


def read_lines(path: Path) -> list[str]:
    """Each line, stripped."""
    return [line.strip() for line in read_text(path).splitlines()]


def read_names(path: Path) -> dict[int, str]:
    """Class names, one a line and numbered from 0."""
    lines = read_lines(path)
    while lines and not lines[-1]:
        lines.pop()
    if "" in lines:  # Some tools count an empty line as a class, and some do not.
        raise InputError(f"{path}, line {lines.index('') + 1}: it is empty, which leaves the later numbers in doubt")
    return dict(enumerate(lines))


def read_json(path: Path) -> Any:
    try:
        return json.loads(images.read_bytes(path), object_pairs_hook=_without_repeated_lists)
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: see line {error.lineno}, column {error.colno}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON") from error


def _without_repeated_lists(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Files that were joined by hand can have two lists of annotations, and the later would hide the earlier."""
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if isinstance(entries.get(key), list) and entries[key] != value:
            raise InputError(f"it has {key!r} twice: join the two")
        entries[key] = value
    return entries


def json_keys(path: Path) -> set[str] | None:
    """The keys at the top of a JSON file. None if it cannot be read."""
    try:
        document = read_json(path)
    except InputError:
        return None
    return set(document) if isinstance(document, dict) else set()


@contextmanager
def reading(path: Path, part: str = "") -> Iterator[None]:
    """Name the file, and the `part` of it, in any error that its content causes."""
    where = f"{path}, {part}" if part else str(path)
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{where}: {error}") from error
    except KeyError as error:
        raise InputError(f"{where}: it has no {error.args[0]!r}") from error
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"{where}: a value is missing, or is of the wrong kind") from error


def size_of(image: Path) -> Size:
    with images.naming(image):
        return images.size(image)


def check_size(size: Size, height: Any, width: Any) -> None:
    """Refuse labels that were drawn on an image of another size. Tools leave out a size, or write 0, or write text."""
    stated = round(float(height or 0)) or size[0], round(float(width or 0)) or size[1]
    if stated != size:
        raise InputError(f"it was drawn on {stated[1]} x {stated[0]}, and the image, upright, is {size[1]} x {size[0]}")
