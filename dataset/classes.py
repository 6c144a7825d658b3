"""A classifier's images: a folder for each class, perhaps under train/, val/ and test/."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.imaging import folders
from . import names
from .duplicates import group_copies
from .notes import Notes, count_lines
from .splits import chosen_splits

MIN_IMAGES = 3


@dataclass(frozen=True)
class ClassFolders:
    """Each class's images, and the splits that they came from."""

    path: Path
    classes: dict[str, list[Path]]
    splits: list[str]
    notes: Notes

    def summary(self) -> dict[str, Any]:
        """What `info --json` prints."""
        counts = {name: len(paths) for name, paths in self.classes.items()}
        return {
            "dataset": str(self.path),
            "format": "classes",
            "images": sum(counts.values()),
            "classes": counts,
            "splits": {split: self._count(split) for split in self.splits},
            "notes": dict(self.notes.cases),
        }

    def _count(self, split: str) -> int:
        tops = (path.relative_to(self.path).parts[0] for paths in self.classes.values() for path in paths)
        return sum(names.split_named(top) == split for top in tops)

    def describe(self) -> list[str]:
        """The images of each class, and what was left out."""
        summary = self.summary()
        lines = count_lines(self.path, "a folder for each class", summary["images"], summary["classes"], {})
        if self.splits:
            lines.append("Splits read: " + ", ".join(f"{split} {count}" for split, count in summary["splits"].items()))
        return [*lines, *self.notes.lines()]


def find_classes(root: Path, chosen: Sequence[str] | None = None) -> dict[str, list[Path]]:
    """Each class's images to train on, for the chosen classes or else for all."""
    return read_classes(root, chosen).classes


def read_classes(root: Path, chosen: Sequence[str] | None = None, splits: Sequence[str] = ()) -> ClassFolders:
    """As `list_classes`, and checked for training. Unless `splits` says otherwise, a test split is left out."""
    found = list_classes(root, chosen, splits, by_default=("train", "val"))
    if len(found.classes) < 2:
        raise InputError(f"training needs two or more classes, each a folder of images in {root}")
    for name, paths in found.classes.items():
        if len(paths) < MIN_IMAGES:
            raise InputError(f"class {name!r} has {len(paths)} images, and needs at least {MIN_IMAGES}")
    refuse_shared_images(found)
    return found


def refuse_shared_images(found: ClassFolders) -> None:
    filed = [(name, path) for name, paths in found.classes.items() for path in paths]
    for positions in group_copies([path for _, path in filed]):
        by_class = {filed[position][0]: filed[position][1] for position in positions}
        if len(by_class) > 1:
            copies = " and ".join(map(str, by_class.values()))
            raise InputError(f"{copies} are the same picture, in different classes: remove the wrong one")


def list_classes(
    root: Path,
    chosen: Sequence[str] | None = None,
    splits: Sequence[str] = (),
    by_default: Sequence[str] = names.SPLITS,
) -> ClassFolders:
    """The images of the chosen classes, or of all. With no `splits`, those of `by_default` that exist are read."""
    root = _class_root(root)
    notes = Notes(root)
    split_folders = _split_folders(root)
    present = set(split_folders.values())
    read = chosen_splits(root, splits or [split for split in by_default if split in present] or list(present), present)
    parents = [folder for split in read for folder in split_folders if split_folders[folder] == split] or [root]
    if split_folders:
        unread = [folder for folder in folders.subfolders(root) if folder not in parents]
        notes.add("Folders left out (choose splits with --split)", *unread)

    spellings: dict[str, str] = {}
    available = defaultdict(list)
    for parent in parents:
        loose = (path for path in sorted(parent.iterdir()) if path.is_file() and not folders.is_litter(path.name))
        notes.add("Left out, since they are in no class's folder", *filter(folders.may_be_picture, loose))
        for folder in folders.subfolders(parent):
            name = spellings.setdefault(names.fold(folder.name), folder.name) if split_folders else folder.name
            available[name].append(folder)
    wanted = list(dict.fromkeys(chosen or sorted(available)))
    if missing := [name for name in wanted if name not in available]:
        raise InputError(f"{root} has no folder for {', '.join(missing)}; it has {', '.join(available)}")
    classes = {name: [path for folder in available[name] for path in folders.list_images(folder)] for name in wanted}
    for name in wanted:
        for folder in available[name]:
            _refuse_masks(folder)
    return ClassFolders(root, classes, read, notes)


def _refuse_masks(folder: Path) -> None:
    for inner in folders.subfolders(folder):
        if names.role_named(inner.name) == names.LABELS and folders.list_images(inner):
            raise InputError(f"{inner} holds masks, so {folder.name} is a product and not a class: name one product")


def _class_root(root: Path) -> Path:
    """A product's images/ and masks/ are no classes, but the folders in its images/ are."""
    by_role = {names.role_named(folder.name): folder for folder in folders.subfolders(root)}
    if names.IMAGES in by_role and None not in by_role and not names.split_named(by_role[names.IMAGES].name):
        return by_role[names.IMAGES]
    return root


def _split_folders(root: Path) -> dict[Path, str]:
    """Nothing if the root holds classes. One of those may be called train, but it then has no folders in it."""
    children = folders.subfolders(root)
    named = {folder: split for folder in children if (split := names.split_named(folder.name))}
    with_classes = {folder: split for folder, split in named.items() if folders.subfolders(folder)}
    if len(named) > 1 and not with_classes:
        raise InputError(f"{next(iter(named))} is a split, and needs a folder for each class inside it")
    is_one_of_many = len(named) == 1 and len(children) > 2
    return {} if is_one_of_many else with_classes
