import subprocess
import sys
from pathlib import Path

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


@pytest.mark.parametrize("in_one_step", [True, False])
def test_replacing_keeps_the_users_own_files(tmp_path, monkeypatch, in_one_step):
    if not in_one_step:
        monkeypatch.setattr(manifest, "_exchange", lambda *folders: False)
    store(tmp_path / "out", 1)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    store(tmp_path / "out", 2)
    assert manifest.read(tmp_path / "out", "checkpoint")["value"] == 2
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_killed_writers_scratch_folder_is_removed_and_a_live_ones_is_kept(tmp_path):
    code = """if True:
        import pathlib, sys
        from looktwice.core.store import manifest
        with manifest.staged(pathlib.Path(sys.argv[1]), "checkpoint") as staging:
            print(staging, flush=True)
            input()
    """
    command = [sys.executable, "-c", code, tmp_path / "other"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        staging = Path(writer.stdout.readline().strip())
        store(tmp_path / "out", 1)
        assert staging.is_dir()
        writer.kill()
        writer.wait()
    store(tmp_path / "out", 2)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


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
