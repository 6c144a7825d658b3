"""What annotations mean. The rule: no image is good merely because its label was lost."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from ..core.imaging import images, masks
from ..core.inspection.settings import UNKNOWN
from . import files, names, shapes
from .formats import Annotation
from .notes import some
from .samples import Sample
from .shapes import Shape
from .source import Source

UNMARKED = "Good because they have no annotation"


def for_unlabelled(source: Source, found: Sequence[Path], treatment: str | None) -> list[Annotation]:
    """Annotations for the images that have no label file. Their folder may label them; if not, the user must."""
    annotations, unexplained = [], []
    for image in found:
        if folder := _sorting_folder(source, image):
            annotations.append(Annotation(image, tags=[folder]))
        elif source.root.resolve().name.casefold() == names.GOOD:
            annotations.append(Annotation(image, tags=[names.GOOD]))
        else:
            unexplained.append(image)
    if unexplained and treatment is None:
        raise InputError(
            f"{some(unexplained)}: neither marked nor in a folder called {names.GOOD}/. If images with no label "
            "file are good parts, pass --unlabelled good. To leave them out, pass --unlabelled skip"
        )
    if treatment == "good":
        source.notes.add("Good because they have no label file", *unexplained)
        return [*annotations, *(Annotation(image, tags=[names.GOOD]) for image in unexplained)]
    source.notes.add("Left out, since they have no label file", *unexplained)
    return annotations


def only_reviewed(source: Source, annotations: Sequence[Annotation]) -> list[Annotation]:
    """A model's labels show nothing on the very defects that it missed, so they must not teach what is good."""
    reviewed = [annotation for annotation in annotations if annotation.reviewed]
    unreviewed = [annotation for annotation in annotations if not annotation.reviewed]
    if unreviewed and not reviewed:
        raise InputError(
            f"a model wrote the labels in {some(list(dict.fromkeys(each.file for each in unreviewed)))}, and a defect "
            "that it missed would count as good. Check every image and correct its labels, then pass --reviewed"
        )
    remark = "Left out, since a model labelled them (once you have checked them all, pass --reviewed)"
    source.notes.add(remark, *(annotation.image for annotation in unreviewed))
    return reviewed


def to_samples(source: Source, annotations: Sequence[Annotation]) -> list[Sample]:
    rename = _defect_names(source, annotations)
    is_sorted = any(names.is_good(_sorting_folder(source, each.image) or "") for each in annotations)
    samples = [_to_sample(source, annotation, rename, is_sorted) for annotation in annotations]
    if not rename and UNMARKED in source.notes.cases:
        remark = "Label files of a dataset with not one defect marked (check that the export kept them)"
        source.notes.add(remark, *dict.fromkeys(each.file for each in annotations if each.file))
    return [sample for sample in samples if sample]


def _sorting_folder(source: Source, image: Path) -> str | None:
    """The innermost of the image's folders whose name is like OK or NG."""
    sorting = (name for name in reversed(source.place(image).classes) if names.is_good(name) or names.is_bad(name))
    return next(sorting, None)


def _defect_names(source: Source, annotations: Sequence[Annotation]) -> dict[str, str]:
    """The defect that each label stands for. Labels that differ only in case or spaces are one."""
    drawn = Counter(shape.label for annotation in annotations for shape in annotation.shapes)
    tagged = Counter(tag for annotation in annotations for tag in annotation.tags)
    spellings, rename = {}, {}
    for label, _ in (drawn + tagged).most_common():
        if not names.is_defect(label):
            continue
        spelling = unicodedata.normalize("NFC", label.strip())
        key = names.fold(spelling)
        is_unnamed = key in ("", UNKNOWN) or (names.is_unnamed(label) and label not in drawn)
        rename[label] = names.UNNAMED if is_unnamed else spellings.setdefault(key, spelling)
        if rename[label] != unicodedata.normalize("NFC", label) and not names.is_unnamed(label):
            source.notes.add("Labels read under another name", f"{label!r} as {rename[label]!r}")
    return rename


def _to_sample(source: Source, annotation: Annotation, rename: dict[str, str], is_sorted: bool) -> Sample | None:
    """None for an image that is known neither to be good nor to be defective."""
    image, notes = annotation.image, source.notes
    drawn, tags = _defects(source, annotation, rename)
    if not drawn and not tags:
        labels = [*(shape.label for shape in annotation.shapes), *annotation.tags]
        folder = _sorting_folder(source, image) or ""
        if any(label in rename or names.is_ignore(label) for label in labels):
            notes.add("Left out, since their only labels have no area or say ignore", image)
            return None
        named_by_folder = [rename[name] for name in source.place(image).classes if name in rename]
        if is_sorted and not names.is_good(folder) and (folder or named_by_folder):
            notes.add("Defective by their folder, though nothing is drawn on them", image)
            tags = named_by_folder or [names.UNNAMED]
        elif not labels and not names.is_good(folder):
            notes.add(UNMARKED, image)
    return Sample.of(image, drawn, tags, split=annotation.split)


def _defects(source: Source, annotation: Annotation, rename: dict[str, str]) -> tuple[list[Shape], list[str]]:
    """The shapes that place a defect, and the defects that are only known to be in the image."""
    image, notes = annotation.image, source.notes
    tags = [rename[tag] for tag in annotation.tags if tag in rename]
    if not annotation.shapes:
        return [], tags
    size, drawn = files.size_of(image), []
    for shape in shapes.without_holes(annotation.shapes, size):
        if shape.is_empty:
            notes.add("Shapes skipped, since they have no area on their image", image)
        elif names.is_ignore(shape.label):
            notes.add("Ignore and void regions left unmarked", image)
        elif shape.label in rename:
            drawn.append(replace(shape, label=rename[shape.label]))
    everywhere = [shape for shape in drawn if shape.box and shape.draw(size).mean() > masks.MOST_MARKED]
    drawn = [shape for shape in drawn if shape not in everywhere]
    for mask in shapes.draw_by_label(drawn, size).values():
        with images.naming(annotation.file), images.naming(image):
            masks.check(mask, size)
    tags = [tag for tag in tags if tag != names.UNNAMED or not drawn]  # A flag of NG adds nothing to a shape.
    return drawn, [*tags, *(shape.label for shape in everywhere)]
