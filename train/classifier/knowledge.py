"""Common-sense sentences about each class, from a ConceptNet dump or the user's own file."""

import csv
import gzip
import itertools
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ...core.errors import InputError

# How a relation reads when the dump has no surface text. Others are spelt out from their names.
PHRASES = {
    "AtLocation": "is found at",
    "CapableOf": "can",
    "HasProperty": "is",
    "Synonym": "means the same as",
    "Antonym": "is the opposite of",
    "RelatedTo": "is related to",
    "SimilarTo": "is similar to",
    "UsedFor": "is used for",
    "PartOf": "is part of",
    "MadeOf": "is made of",
    "ReceivesAction": "can be",
}

Names = Mapping[str, Sequence[str]]  # A concept, and the classes that go by it.


def gather(classes: Sequence[str], files: Iterable[Path], min_weight: float) -> dict[str, list[str]]:
    """Each class's sentences from all the files, in one streamed pass each. A class may get none."""
    names: dict[str, list[str]] = defaultdict(list)
    for name in classes:
        for concept in {spoken(name), *map(spoken, name.split(","))}:
            names[concept].append(name)
    found: dict[str, dict[str, None]] = {name: {} for name in classes}
    for path in files:
        for name, sentence in _read(path, names, min_weight):
            found[name][sentence] = None
    return {name: list(sentences) for name, sentences in found.items()}


def spoken(name: str) -> str:
    """`Fire_Truck` as "fire truck"."""
    return " ".join(re.split(r"[\s_-]+", name.casefold())).strip()


def _read(path: Path, names: Names, min_weight: float) -> Iterator[tuple[str, str]]:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            first = file.readline()
            lines = itertools.chain([first], file)
            if first.startswith("/a/["):
                yield from _from_dump(lines, names, min_weight)
            else:
                yield from _from_own(_named_columns(first, lines), names)
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (OSError, EOFError, zlib.error, ValueError, KeyError, csv.Error) as error:
        raise InputError(f"cannot read sentences from {path}: {error}") from error


def _from_dump(lines: Iterable[str], names: Names, min_weight: float) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines, 1):
        if line.count("\t/c/en/") < 2:
            continue
        fields = line.split("\t")
        if len(fields) != 5:
            raise ValueError(f"line {number} has {len(fields)} fields, and a ConceptNet row has 5")
        start, end = (spoken(node.split("/")[3]) for node in fields[2:4])
        classes = [*names.get(start, ()), *names.get(end, ())]
        if not classes or (edge := json.loads(fields[4]))["weight"] < min_weight:
            continue
        relation = fields[1].rsplit("/", 1)[1]
        phrase = PHRASES.get(relation) or re.sub(r"(?<!^)(?=[A-Z])", " ", relation).lower()
        sentence = re.sub(r"\[\[|\]\]|^\*", "", edge.get("surfaceText") or f"{start} {phrase} {end}")
        yield from ((name, sentence) for name in classes)


def _from_own(lines: Iterable[str], names: Names) -> Iterator[tuple[str, str]]:
    """Lines of a class name, a tab, colon, semicolon or comma, and a sentence. Others are passed over."""
    matched = False
    for line in lines:
        for delimiter in "\t:;,":
            name, *rest = next(csv.reader([line], delimiter=delimiter)) or [""]
            sentence = " ".join(delimiter.join(rest).split()).strip(delimiter)
            if sentence and spoken(name) in names:
                matched = True
                yield from ((owner, sentence) for owner in names[spoken(name)])
                break
    if not matched:
        raise ValueError('no line has the form "class name: a sentence" for any of the classes')


def _named_columns(first: str, lines: Iterable[str]) -> Iterable[str]:
    """A table whose header names a `class` and a `sentence` column is cut down to those."""
    for delimiter in "\t;,":
        header = [spoken(cell) for cell in next(csv.reader([first], delimiter=delimiter), [])]
        if {"class", "sentence"} <= set(header):
            rows = csv.DictReader(lines, header, restval="", delimiter=delimiter)
            return ("\t".join(" ".join(row[column].split()) for column in ("class", "sentence")) for row in rows)
    return lines
