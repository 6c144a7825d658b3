import numpy as np
import pytest

from looktwice.core.errors import InputError
from looktwice.core.imaging import folders, images

PNG = images.encode(np.zeros((4, 4, 1), np.uint8))


def test_litter_and_documents_are_passed_over(tmp_path):
    files = dict.fromkeys(["b.JPG", "a ü.png", "deep/c.tif", "._b.JPG", "__MACOSX/d.png", "a.png~"], PNG)
    files |= dict.fromkeys([".DS_Store", "Thumbs.db", "log.xlsx", "parts.zip", "train.cache"], b"\0\1\2")
    files |= {"notes.txt": b"P1 was rejected", "LICENSE": b"MIT", "done": b"", "camera.pfs": "gain".encode("utf-16")}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert [path.name for path in folders.expand([tmp_path])] == ["a ü.png", "b.JPG", "c.tif"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("part.HEIC", b""),
        ("part.avif", b"\0\0\0\x1cftypavif"),
        ("part.gif", b"GIF89a"),
        ("part.jp2", b"\0\0\0\x0cjP  \r\n"),
        ("part.raw", b"\x80" * 64),
        ("part.hobj", b"\x80\x00\x07\x01"),
        ("part", b"\0\0\0\x18ftypheic"),
        ("part.txt", b"GIF89a"),
        ("part.png", None),
        ("shift 2", None),
    ],
)
def test_a_picture_that_cannot_be_read_fails_by_name(tmp_path, name, content):
    if content is None:
        (tmp_path / name).symlink_to(tmp_path / "gone")
    else:
        (tmp_path / name).write_bytes(content)
    (path,) = folders.expand([tmp_path])
    with pytest.raises(InputError, match=name), images.naming(path):
        images.load(path)


@pytest.mark.parametrize("name", ["frame", "frame.0001", "frame.txt"])
@pytest.mark.parametrize("content", [PNG, b"P2\n# plain\n4 4\n255\n" + b"0 " * 16], ids=["PNG", "PGM"])
def test_a_picture_is_read_whatever_its_ending(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [images.size(path) for path in folders.expand([tmp_path])] == [(4, 4)]


def test_a_broken_link_to_a_class_is_refused(tmp_path):
    (tmp_path / "crack").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="crack is a broken link"):
        folders.subfolders(tmp_path)


def test_a_link_that_loops_lists_nothing_twice(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "x.png").write_bytes(PNG)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    assert folders.list_images(tmp_path) == [tmp_path / "a" / "x.png"]
