"""Read a product's labelled images, in whichever format they are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..core.errors import InputError
from ..core.imaging import folders
from . import formats, labels, mask_matching, names
from .duplicates import merge_copies
from .formats import Annotation, Format, class_folders
from .names import GOOD
from .notes import Notes, count_lines
from .samples import Sample
from .source import Source
from .splits import chosen_splits


@dataclass(frozen=True)
class ReadOptions:
    """What only the user can say about a dataset."""

    splits: Sequence[str] = ()  # Read only these, and not all.
    reviewed: bool = False  # A person has checked every label that a model wrote.
    unlabelled: Literal["good", "skip"] | None = None  # What to do with an image that has no label file.


@dataclass(frozen=True)
class Dataset:
    """A product's samples, and what there is to say about how they were read."""

    path: Path
    format: Format
    samples: list[Sample]
    notes: Notes
    layout: str | None = None

    def summary(self) -> dict[str, Any]:
        """What `info --json` prints."""
        classes = {GOOD: sum(not sample.defects for sample in self.samples)}
        classes |= sorted(Counter(defect for sample in self.samples for defect in sample.defects).items())
        splits = Counter(sample.split for sample in self.samples)
        return {
            "dataset": str(self.path),
            "format": self.format.name,
            "images": len(self.samples),
            "classes": classes,
            "boxed": dict(Counter(defect for sample in self.samples for defect in sorted(sample.boxed))),
            "unmarked": dict(Counter(defect for sample in self.samples for defect in sample.tags)),
            "splits": {split: splits[split] for split in names.SPLITS if split in splits},
            "notes": dict(self.notes.cases),
        }

    def describe(self) -> list[str]:
        """The format, the images of each class, and what was skipped or taken for granted."""
        summary = self.summary()
        details = {}
        for name in summary["classes"]:
            kinds = {"with boxes": summary["boxed"].get(name), "with nothing drawn": summary["unmarked"].get(name)}
            details[name] = ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
        lines = count_lines(self.path, self.layout or self.format.title, len(self.samples), summary["classes"], details)
        splits = ", ".join(f"{split} {count}" for split, count in summary["splits"].items())
        if len(summary["splits"]) > 1 and "test" in summary["splits"]:
            lines.append(f"Splits read, the test split among them (choose with --split): {splits}")
        elif splits:
            lines.append(f"Splits read: {splits}")
        return [*lines, *self.notes.lines()]


def read_product(path: Path, options: ReadOptions | None = None) -> list[Sample]:
    return read_dataset(path, options).samples


def read_dataset(path: Path, options: ReadOptions | None = None) -> Dataset:
    """Read a dataset's folder, its COCO file or its data.yaml. Every image and label is checked."""
    options, source = options or ReadOptions(), Source(path)
    chosen, label_files = _choose_format(source)
    annotations = list(chosen.read(source, label_files))
    _refuse_two_labels(annotations)
    others = _other_images(source, chosen, annotations, label_files)

    annotations = [replace(each, split=source.split_of(each.image) or each.split) for each in annotations]
    if options.splits:
        splits = chosen_splits(path, options.splits, {annotation.split for annotation in annotations})
        source.notes.add("Left out by --split", *(each.image for each in annotations if each.split not in splits))
        annotations = [annotation for annotation in annotations if annotation.split in splits]
        others = [image for image in others if source.split_of(image) in splits]
    if not options.reviewed:
        annotations = labels.only_reviewed(source, annotations)
    if chosen.lists_its_images and options.unlabelled != "good":
        source.notes.add(f"Left out, since no {chosen.title} file lists them", *others)
    else:
        unlabelled = labels.for_unlabelled(source, others, options.unlabelled)
        annotations += [replace(each, split=source.split_of(each.image)) for each in unlabelled]

    samples = labels.to_samples(source, annotations)
    if not chosen.lists_its_images:
        samples.sort(key=lambda sample: sample.path)
    if not samples:
        raise InputError(". ".join([f"{path} holds no usable images", *source.notes.lines()]))
    return Dataset(path, chosen, merge_copies(samples, source.notes), source.notes, source.layout)


def _choose_format(source: Source) -> tuple[Format, list[Path]]:
    """The format that the folder is in, and its label files. With none of those, only folders can label."""
    by_rank = sorted(formats.available().values(), key=lambda each: -each.rank)
    if source.chosen:
        for each in by_rank:
            if each.opens(source.chosen):
                return each, each.find(source)
        raise InputError(f"{source.chosen} is neither a COCO file nor a data.yaml: name the dataset's folder")
    found = [(each, label_files) for each in by_rank if (label_files := each.find(source))]
    if not source.images and not found:
        raise InputError(f"{source.root} holds no images")
    if not found:
        return class_folders.FORMAT, []
    chosen, label_files = max(found, key=lambda pair: (pair[0].rank, len(pair[1])))
    for other, other_files in found:
        unread = sorted(set(other_files) - set(label_files))
        source.notes.add(f"Label files not read, since they are in a second format ({other.title})", *unread)
    return chosen, label_files


def _refuse_two_labels(annotations: Sequence[Annotation]) -> None:
    seen: dict[Path, Annotation] = {}
    for annotation in annotations:
        earlier = seen.setdefault(annotation.image, annotation)
        if earlier is not annotation:
            raise InputError(f"{earlier.file} and {annotation.file} both label {annotation.image}: remove one")


def _other_images(
    source: Source, chosen: Format, annotations: Sequence[Annotation], label_files: Sequence[Path]
) -> list[Path]:
    """The images that no label file speaks of."""
    if chosen is class_folders.FORMAT:
        return []
    labelled = {annotation.image.resolve() for annotation in annotations}
    if source.chosen in label_files:  # The rest of the folder may be anything.
        parents = {annotation.image.parent for annotation in annotations}
        found = sorted(path for parent in parents for path in parent.iterdir() if _is_picture(path))
    else:
        found = mask_matching.images_beside(source, mask_matching.find_masks(source))
    return [image for image in found if image.resolve() not in labelled]


def _is_picture(path: Path) -> bool:
    return path.is_file() and not folders.is_litter(path.name) and folders.may_be_picture(path)
