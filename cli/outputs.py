"""What `--out` holds: `<the image's subfolders>/<image>.<defect>.png`, and a folder for each `--write`."""

import io
import itertools
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from ..client import pictures, printing
from ..core.errors import InputError, LooktwiceError
from ..core.imaging import masks
from ..core.results import Classification, Failure, Inspection
from ..core.store import manifest
from ..dataset.formats import coco, labelme
from . import stamps

OVERLAYS = "overlays"
ANNOTATIONS = ("coco", "labelme")
LONGEST_JPEG_SIDE = 65_500

OnError = Callable[[Path, BaseException], None]


class Outputs:
    """Use it as a context manager. The COCO file is written at the end, and only if the block succeeds.

    No two images or defects share a file. A file that cannot be written goes to `on_error`, and the rest go on.
    """

    def __init__(self, out: Path, images: Sequence[Path], kinds: Collection[str], on_error: OnError) -> None:
        for kind in ANNOTATIONS:
            if kind in kinds and not manifest.is_vacant(out / kind):
                raise InputError(f"{out / kind} may hold your corrections: move it, or choose another --out")
        if out.exists() and not out.is_dir():
            raise InputError(f"--out must be a folder, and {out} is a file")
        out.mkdir(parents=True, exist_ok=True)
        self._out, self._kinds, self._on_error = out, kinds, on_error
        self._names = _output_names(images)
        self._inputs = {os.path.realpath(path) for path in images}
        self._coco = coco.Writer(out / "coco") if "coco" in kinds else None
        self._coco_files: list[Path] = []
        self._annotated: set[Path] = set()
        self._cleared = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._coco and error is None:
            annotations = self._out / "coco" / "annotations.json"
            self._coco_files.append(annotations)
            with self._attempt(annotations):
                self._coco.save()
                return
        # Images with no annotation file are of no use, and would make the next run refuse this folder.
        for file in self._coco_files:
            with suppress(OSError):
                file.unlink(missing_ok=True)
                _remove_empty_parents(file, self._out)

    def write(self, image: Path, answer: Inspection | Classification | Failure) -> dict[str, Path]:
        """Returns the mask file that was written for each defect."""
        if not self._cleared:  # Not before the first answer: a wrong call must leave earlier results alone.
            self._cleared = True
            self._remove_earlier_results()
        written = {}
        if isinstance(answer, Inspection):
            written = self._write_masks(image, answer)
            self._write_annotations(image, answer)
        if OVERLAYS in self._kinds:
            file = self._file(OVERLAYS, image, ".jpg")
            with self._attempt(file):
                self._make_way(file)
                if not isinstance(answer, Failure):
                    self._save(file, _overlay_jpeg(image, answer), image)
        return written

    def say_next_step(self) -> None:
        for folder in (self._out / kind for kind in ANNOTATIONS if kind in self._kinds):
            if not manifest.is_vacant(folder):
                command = f"looktwice enroll {shlex.quote(str(folder))} --reviewed --out CHECKPOINT"
                printing.print_note(f"Check and correct the labels in {folder}, then run: {command}")

    def _write_masks(self, image: Path, answer: Inspection) -> dict[str, Path]:
        written = {}
        for finding in answer.findings:
            escaped = re.sub(r"[^\w -]", lambda unsafe: f"%{ord(unsafe[0]):02X}", finding.defect)
            file = self._file("", image, f".{escaped}.png")
            with self._attempt(file):
                self._make_way(file)  # Also when nothing was found, or the file would pass for this run's mask.
                if finding.mask is not None:
                    self._save(file, masks.encode(finding.mask), image)
                    written[finding.defect] = file
        return written

    def _write_annotations(self, image: Path, answer: Inspection) -> None:
        """A faulty frame is left out, since it shows neither a defect nor a good part."""
        if answer.fault or self._names[image] in self._annotated:
            return
        self._annotated.add(self._names[image])
        found: dict[str, np.ndarray] = {each.defect: each.mask for each in answer.findings if each.mask is not None}
        if "labelme" in self._kinds:
            copy = self._file("labelme", image, image.suffix)
            with self._attempt(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                labelme.write(image, copy, found)
        if self._coco:
            copy = self._file("coco/images", image, image.suffix)
            self._coco_files.append(copy)
            with self._attempt(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                self._coco.add(image, copy, found)

    def _remove_earlier_results(self) -> None:
        """Our masks and overlays for these images, or under their names. Those for other images stay."""
        sources = {stamps.source_id(image) for image in self._names}
        names = set(self._names.values())
        possible = {name for image in self._names for name in (image.stem, image.name)}
        possible |= {name.name for name in names}
        for parent, _, files in os.walk(self._out):
            for file in (Path(parent, name) for name in files):
                relative = file.relative_to(self._out)
                image_name = _image_name(relative)
                if image_name.name not in possible or os.path.realpath(file) in self._inputs:
                    continue
                source = stamps.source_of(self._out, relative)
                if source and (source in sources or image_name in names):
                    with self._attempt(file):
                        file.unlink(missing_ok=True)

    def _make_way(self, file: Path) -> None:
        """Remove an earlier result. Keep a file that is not ours, or that was edited, as `NAME.~1~`."""
        if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for a name that is too long.)
            return
        if os.path.realpath(file) in self._inputs:
            raise InputError("it is one of the inputs: choose another --out")
        if stamps.source_of(self._out, file.relative_to(self._out)):
            file.unlink()
            return
        backups = (file.with_name(f"{file.name}.~{number}~") for number in itertools.count(1))
        kept = file.rename(next(backup for backup in backups if not backup.exists()))
        printing.print_note(f"The earlier {file} is kept as {kept.name}")

    def _save(self, file: Path, content: bytes, image: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        manifest.replace_file(file, stamps.stamped(content, file.relative_to(self._out), stamps.source_id(image)))

    @contextmanager
    def _attempt(self, file: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, LooktwiceError, MemoryError) as error:
            self._on_error(file, error)

    def _file(self, folder: str, image: Path, ending: str) -> Path:
        return self._out / folder / f"{self._names[image]}{ending}"


def is_result(path: Path, out: Path) -> bool:
    """Whether `path` is a mask or an overlay that an earlier run wrote into `out`."""
    path, out = path.parent.resolve() / path.name, out.resolve()
    return path.is_relative_to(out) and stamps.source_of(out, path.relative_to(out)) is not None


def _output_names(images: Sequence[Path]) -> dict[Path, Path]:
    """Each image's path below their common folder. It keeps its ending only if it would otherwise share a name."""
    absolute = {given: Path(os.path.normpath(given.absolute())) for given in images}
    root = Path(os.path.commonpath([path.parent for path in absolute.values()]))
    distinct = set(absolute.values())
    # Some file systems ignore case.
    uses = Counter(str(name).casefold() for path in distinct for name in {path, path.parent / path.stem})
    names = {}
    for given, path in absolute.items():
        shared = uses[str(path.parent / path.stem).casefold()] > 1
        names[given] = path.parent.relative_to(root) / (path.name if shared else path.stem)
    return names


def _image_name(result: Path) -> Path:
    """The output name of the image that a mask `x.<defect>.png` or an overlay `overlays/x.jpg` would belong to."""
    if result.suffix == ".jpg" and result.is_relative_to(OVERLAYS):
        return result.relative_to(OVERLAYS).parent / result.stem
    return result.parent / Path(result.stem).stem


def _overlay_jpeg(image: Path, answer: Inspection | Classification) -> bytes:
    picture = Image.fromarray(pictures.overlay(pictures.displayable(image), answer))
    picture.thumbnail((LONGEST_JPEG_SIDE, LONGEST_JPEG_SIDE))
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def _remove_empty_parents(file: Path, out: Path) -> None:
    """Raises at the first folder that still holds something."""
    for parent in file.relative_to(out).parents[:-1]:
        (out / parent).rmdir()
