import pytest

from looktwice.core.errors import InputError
from looktwice.core.store import manifest


def store(folder, value, fail=False):
    with manifest.staged(folder, "checkpoint") as staging:
        manifest.write(staging, "checkpoint", {"value": value})
        if fail:
            raise OSError("disk full")


def test_a_failed_write_leaves_the_old_folder_whole(tmp_path):
    store(tmp_path / "out", 1)
    with pytest.raises(OSError, match="disk full"):
        store(tmp_path / "out", 2, fail=True)
    assert manifest.read(tmp_path / "out", "checkpoint")["value"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_replacing_keeps_the_users_own_files(tmp_path):
    store(tmp_path / "out", 1)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    store(tmp_path / "out", 2)
    assert manifest.read(tmp_path / "out", "checkpoint")["value"] == 2
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no manifest.json"),
        ("{", "damaged"),
        ('{"name": "a web app"}', "not a looktwice checkpoint"),
        ('{"looktwice": "repository", "format_version": 1}', "but a repository"),
        ('{"looktwice": "checkpoint", "format_version": 99}', "format version 99"),
    ],
)
def test_another_folder_is_never_replaced(tmp_path, content, cause):
    (tmp_path / "photo.jpg").touch()
    if content:
        (tmp_path / "manifest.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        store(tmp_path, 1)
    assert (tmp_path / "photo.jpg").exists()
