"""Write a dataset in another format."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import InputError
from ..core.store import manifest
from ..core.store.scratch import scratch_folder
from . import formats, names
from .classes import ClassFolders, list_classes, refuse_shared_images
from .formats import class_folders
from .reading import Dataset, ReadOptions, read_dataset
from .samples import Sample
from .writing import Copier

OWN_LAYOUT = class_folders.FORMAT.name


def read_any(path: Path, options: ReadOptions, class_splits: Sequence[str] = names.SPLITS) -> Dataset | ClassFolders:
    """A product, or else a classifier's folders. Of those, `class_splits` are read unless the options name others."""
    try:
        return read_dataset(path, options)
    except class_folders.NoLabelsError:
        found = list_classes(path, splits=options.splits, by_default=class_splits)
        if sum(map(bool, found.classes.values())) < 2:
            raise
    refuse_shared_images(found)
    return found


def check_destination(source: Path, out: Path, to: str) -> None:
    """Call it before the long work."""
    _writer(to)
    if not manifest.is_vacant(out):
        raise InputError(f"will not write into {out}, which is not empty: choose a new or empty folder")
    if source.resolve() in out.resolve().parents:
        raise InputError(f"{out} is inside {source}, whose images would then be there twice: choose another folder")


def convert(dataset: Dataset | ClassFolders, out: Path, to: str = OWN_LAYOUT) -> None:
    """Write the folder `out`, whole or not at all."""
    check_destination(dataset.path, out, to)
    if isinstance(dataset, ClassFolders) and to != OWN_LAYOUT:
        raise InputError(f"{dataset.path} holds a classifier's classes, which can only be written as folders")
    with _staged(out) as folder:
        if isinstance(dataset, ClassFolders):
            _write_classes(dataset, folder)
        else:
            copies = _writer(to)(dataset.samples, folder)
            _write_split_lists(dataset.samples, copies, folder)


def _writer(to: str) -> Callable[[Sequence[Sample], Path], list[Path]]:
    writers = {name: each.write for name, each in formats.available().items() if each.write}
    if to not in writers:
        raise InputError(f"--to takes one of {', '.join(sorted(writers))}, not {to!r}")
    return writers[to]


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(out.parent) as scratch:
        folder = scratch / "new"
        folder.mkdir()
        yield folder
        if out.exists():
            out.rmdir()
        folder.rename(out)


def _write_classes(dataset: ClassFolders, folder: Path) -> None:
    copier = Copier()
    for name, paths in dataset.classes.items():
        for path in paths:
            copier.copy(path, folder / name)


def _write_split_lists(samples: Sequence[Sample], copies: Sequence[Path], folder: Path) -> None:
    """`train.txt` and the like, with the path of one image a line."""
    for split in names.SPLITS:
        in_split = [copy for sample, copy in zip(samples, copies, strict=True) if sample.split == split]
        if in_split:
            lines = "".join(f"./{copy.relative_to(folder).as_posix()}\n" for copy in in_split)
            (folder / f"{split}.txt").write_text(lines, encoding="utf-8", errors="replace")
