"""Common-sense sentences about each class, from a ConceptNet dump or the user's own file."""

import csv
import gzip
import hashlib
import io
import itertools
import json
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

from ...core.errors import InputError
from ...core.progress import console
from ...dataset.tables import read_table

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
COLUMNS = ("class", "sentence")

Names = Mapping[str, Sequence[str]]  # A concept, and the classes that go by it.
Row = tuple[str, float | None, str]  # A concept, a weight (None for the user's own), and a sentence.


def gather(
    classes: Sequence[str], sources: Iterable[str | Path], min_weight: float, cache: Path, replace: bool = False
) -> dict[str, list[str]]:
    """Each class's sentences, from files or URLs. A class may get none.

    With `replace`, a class that has sentences of the user's own takes none from ConceptNet.
    """
    names: dict[str, list[str]] = defaultdict(list)
    for name in classes:
        for concept in sorted(concepts(name)):
            names[concept].append(name)
    own: dict[str, list[str]] = defaultdict(list)
    common: dict[str, list[str]] = defaultdict(list)
    for source in map(str, sources):
        for concept, weight, sentence in _read(source, names, cache):
            if weight is None or weight >= min_weight:
                for name in names[concept]:
                    (own if weight is None else common)[name].append(sentence)
    return {name: list(dict.fromkeys(own[name] + ([] if replace and own[name] else common[name]))) for name in classes}


def or_names(found: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """A class with no sentence is described by its name."""
    if bare := [name for name, sentences in found.items() if not sentences]:
        listed = ", ".join(bare[:10]) + (f" and {len(bare) - 10} more" if len(bare) > 10 else "")
        console.print(f"No sentences for {listed}: using the class name alone. --knowledge adds sentences.")
    return {name: sentences or [spoken(name) or name] for name, sentences in found.items()}


def spoken(name: str) -> str:
    """`Fire_Truck` as "fire truck"."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").replace("-", " ").split())


def concepts(name: str) -> set[str]:
    """What a class goes by: "tabby, TabbyCat" is also a tabby and a tabby cat."""
    parts = [name, *name.split(",")]
    return {spoken(way) for part in parts for way in (part, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part))} - {""}


def _read(source: str, names: Names, cache: Path) -> list[Row]:
    """A dump is streamed once for a set of classes, and its rows about them are then read from `cache`."""
    is_url = source.startswith(("http://", "https://"))
    try:
        stamp = () if is_url else (Path(source).resolve(), Path(source).stat().st_size, Path(source).stat().st_mtime_ns)
        key = hashlib.sha256(ascii((stamp or source, sorted(names))).encode()).hexdigest()
        sliced = cache / "knowledge" / f"{key}.json"
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads(sliced.read_bytes())
        with urlopen(source, timeout=60) if is_url else Path(source).open("rb") as raw:
            zipped = (urlsplit(source).path if is_url else source).lower().endswith(".gz")
            file = io.TextIOWrapper(gzip.GzipFile(fileobj=raw) if zipped else raw, encoding="utf-8-sig")
            first = file.readline()
            lines, is_dump = itertools.chain([first], file), first.startswith("/a/[")
            rows = list(_from_dump(lines, names) if is_dump else _from_own(_named_columns([*lines]), names))
            if getattr(raw, "length", 0):
                raise EOFError("the download ended early")
    except UnicodeError as error:
        raise InputError(f"{source} is not UTF-8 text: save it as UTF-8") from error
    except (OSError, EOFError, HTTPException, zlib.error, ValueError, KeyError, csv.Error) as error:
        raise InputError(f"cannot read sentences from {source}: {error}") from error
    if is_dump:
        sliced.parent.mkdir(parents=True, exist_ok=True)
        sliced.write_text(json.dumps(rows), encoding="ascii")
    return rows


def _from_dump(lines: Iterable[str], names: Names) -> Iterator[Row]:
    with console.status("Reading ConceptNet") if console.is_terminal else nullcontext():
        for number, line in enumerate(lines, 1):
            if line.count("\t/c/en/") < 2:
                continue
            fields = line.split("\t")
            if len(fields) != 5:
                raise ValueError(f"line {number} has {len(fields)} fields, and a ConceptNet row has 5")
            start, end = (spoken(node.split("/")[3]) for node in fields[2:4])
            if start != end and (start in names or end in names):
                edge, relation = json.loads(fields[4]), fields[1].rsplit("/", 1)[1]
                phrase = PHRASES.get(relation) or re.sub(r"(?<!^)(?=[A-Z])", " ", relation).lower()
                sentence = re.sub(r"\[\[|\]\]|^\*", "", edge.get("surfaceText") or f"{start} {phrase} {end}")
                yield from ((concept, edge["weight"], sentence) for concept in (start, end) if concept in names)


def _from_own(lines: Iterable[str], names: Names) -> Iterator[Row]:
    """Lines of a class name, a tab, colon, semicolon or comma, and a sentence. Others are passed over."""
    matched = False
    for line in lines:
        for delimiter in "\t:;,":
            name, *rest = next(csv.reader([line], delimiter=delimiter)) or [""]
            sentence = " ".join(delimiter.join(rest).split()).strip(delimiter)
            if sentence and spoken(name) in names:
                matched = True
                yield spoken(name), None, sentence
                break
    if not matched:
        raise ValueError('no line has the form "class name: a sentence" for any of the classes')


def _named_columns(lines: Sequence[str]) -> Iterable[str]:
    """A table whose header names a `class` and a `sentence` column is cut down to those."""
    if (rows := read_table(lines, COLUMNS)) is None:
        return lines
    return ("\t".join(" ".join(row[column].split()) for column in COLUMNS) for row in rows.values())
