"""The files of a dataset, and which image a label belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from ..core.errors import InputError
from ..core.imaging import folders
from . import files, names
from .notes import Notes, some


class Place(NamedTuple):
    """What a file's folders say. `train/images/dent/a/x.png` has the role images, and the classes (dent, a)."""

    role: str | None
    split: str | None
    classes: tuple[str, ...]

    def fits_split(self, other: "Place") -> bool:
        return self.split is None or other.split is None or self.split == other.split


class Source:
    """A dataset's folder. `chosen` is the file in it that the user named, if they named one."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        self.chosen = path if path.is_file() else None
        if not self.chosen:
            self.root = unwrapped(path)
        elif names.role_named(path.parent.name) == names.LABELS:
            self.root = path.parent.parent
        else:
            self.root = path.parent
        self.notes = Notes(self.root)
        self.layout: str | None = None  # A format that has several layouts says here which one it found.

    @cached_property
    def pictures(self) -> list[Path]:
        """Every picture, masks among them."""
        return [path for path in folders.list_images(self.root) if self.place(path).role != names.DERIVED]

    @cached_property
    def images(self) -> list[Path]:
        """The pictures that are not in a folder of masks."""
        return [path for path in self.pictures if self.place(path).role != names.LABELS]

    def files(self, *suffixes: str) -> list[Path]:
        """The files with these endings, at any depth."""
        return [path for path in self._files if path.suffix.lower() in suffixes]

    @cached_property
    def _files(self) -> list[Path]:
        found, visited = [], set()
        for parent, children, file_names in os.walk(self.root, followlinks=True):
            above = {os.path.realpath(folder) for folder in Path(parent).parents if str(folder) in visited}
            if os.path.realpath(parent) in above:  # A link back to a folder that the walk is inside.
                children.clear()
                continue
            visited.add(str(Path(parent)))
            children[:] = [name for name in children if not folders.is_litter(name)]
            found += [Path(parent, name) for name in file_names if not folders.is_litter(name)]
        return sorted(path for path in found if path.is_file() or not path.exists())

    def nearest(self, start: Path, file_names: Sequence[str]) -> Path | None:
        """The first of these files in the folder `start` or above it, as far up as the dataset goes."""
        above = [self.root]
        folder = self.root.resolve()
        while folder != folder.parent and (names.split_named(folder.name) or names.role_named(folder.name)):
            folder = folder.parent  # The user named one split of a larger dataset.
            above.append(folder)
        inside = [folder for folder in (start, *start.parents) if self.root in folder.parents]
        places = (folder / name for folder in (*inside, *above) for name in file_names)
        return next(filter(Path.is_file, places), None)

    def place(self, path: Path) -> Place:
        role, split, classes = None, None, []
        parts = path.parent.relative_to(self.root).parts if path.is_relative_to(self.root) else ()
        for part in parts:
            part_role = None if role else names.role_named(part)
            part_split = None if split else names.split_named(part)
            if part_role and [name.casefold() for name in classes] == ["data"]:  # VisA's Data/Images.
                classes.clear()
            is_sorting = names.is_good(part) or names.is_bad(part)
            if is_sorting and not names.words("".join(classes)):  # A day's folder, with OK and NG inside it.
                classes.clear()
            if not part_role and not part_split:
                classes.append(part)
            role, split = role or part_role, split or part_split
        return Place(role, split, tuple(classes))

    def split_of(self, image: Path) -> str | None:
        """From the image's folders, or else from lists such as `train.txt`."""
        listed = self._listed_splits
        relative = names.fold(image.relative_to(self.root).as_posix()) if image.is_relative_to(self.root) else ""
        in_list = listed.get(relative) or listed.get(names.fold(image.name)) or listed.get(names.fold(image.stem))
        return self.place(image).split or in_list

    @cached_property
    def _listed_splits(self) -> dict[str, str]:
        listed = {}
        for pattern in ("*.txt", "ImageSets/*/*.txt"):
            for file in sorted(self.root.glob(pattern)):
                if self.is_split_list(file):
                    lines = (_as_posix(line).removeprefix("./") for line in files.read_lines(file))
                    listed |= dict.fromkeys(map(names.fold, lines), names.split_named(file.stem))
        return listed

    def is_split_list(self, file: Path) -> bool:
        return file.stem.isalpha() and not folders.is_litter(file.name) and bool(names.split_named(file.stem))

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The images, under their names with and without the ending."""
        index = defaultdict(list)
        for image in self.images:
            for name in {names.fold(image.name), names.fold(image.stem)}:
                index[name].append(image)
        return dict(index)

    def named(self, name: str) -> list[Path]:
        return self._by_name.get(names.fold(name), [])

    def image_at(self, stated: str, bases: Iterable[Path], split: str | None = None) -> Path:
        """The image that a path in a label file means, though it may have been written on another computer."""
        relative = _as_posix(stated)
        for base in bases:
            if os.path.isfile(base / relative):  # noqa: PTH113  Path.is_file fails on an overlong name.
                return _tidy(base / relative)
        parts = re.split(r"[/\\=]", unquote(relative))  # Label Studio serves files as ...?d=folder/name.
        found = self.named(relative.rpartition("/")[2]) or self.named(parts[-1]) or self.named(parts[-1].split("?")[0])
        found = [image for image in found if self.place(image).fits_split(Place(None, split, ()))]
        if not found:
            raise InputError(f"its image {stated} is not in {self.root}")
        shared = {image: _shared_ending(image.parts, parts) for image in found}
        best = [image for image in found if shared[image] == max(shared.values())]
        if len(best) > 1:
            raise InputError(f"its image {stated} could be any of {some(best)}")
        return best[0]

    def image_for(self, label_file: Path, stated: str = "") -> Path:
        """The image of a file that labels one image. `stated` is the image's path according to that file.

        The file's own name counts for more, since a file that was renamed or copied still states its old image.
        """
        place = self.place(label_file)
        namesakes = [image for image in self.named(label_file.stem) if self.place(image).fits_split(place)]
        beside = [image for image in namesakes if image.parent == label_file.parent]
        mirrored = [image for image in namesakes if self.place(image).classes == place.classes]
        mirrored = [image for image in mirrored if self.place(image).split == place.split] or mirrored
        has_own_images = label_file.parent in self._image_folders
        found = beside or mirrored or ([] if has_own_images else namesakes)
        if len(found) > 1:
            stated_parts = _as_posix(stated).split("/")
            shared = {image: _shared_ending(image.parts, stated_parts) for image in found}
            found = [image for image in found if shared[image] == max(shared.values())]
        if len(found) > 1:
            raise InputError(f"{label_file} could belong to any of {some(found)}: give them different names")
        if found:
            return found[0]
        if not stated:
            raise InputError(f"{label_file} has no image: put the image back, or remove the file")
        return self.image_at(stated, [label_file.parent], place.split)

    @cached_property
    def _image_folders(self) -> set[Path]:
        return {image.parent for image in self.images}


def unwrapped(folder: Path) -> Path:
    """Step into a folder that is alone in its parent, as unpacking an archive leaves it."""
    entries = [path for path in folder.iterdir() if not folders.is_litter(path.name)]
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].is_symlink():
        return folder
    meanings = names.is_good, names.is_bad, names.split_named, names.role_named
    return folder if any(meaning(entries[0].name) for meaning in meanings) else unwrapped(entries[0])


def _as_posix(path: str) -> str:
    return PureWindowsPath(path.strip()).as_posix() if path.strip() else ""


def _tidy(path: Path) -> Path:
    """Without `..`, unless a link makes that another file."""
    plain = Path(os.path.normpath(path))
    return plain if plain.exists() and plain.samefile(path) else path


def _shared_ending(first: Sequence[str], second: Sequence[str]) -> int:
    """How many of their last parts two paths have in common."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return [*(names.fold(one) == names.fold(other) for one, other in pairs), False].index(False)
