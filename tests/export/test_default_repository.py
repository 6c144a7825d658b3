import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CHANGED = [
    "core/inspection/cycle.py",
    "export/exporter.py",
    "export/precision/fp16.py",
    "model_repository/inspect_decide/1/model.py",
    "train/matcher/head.safetensors",
]


def test_the_cache_key_follows_every_file_that_goes_into_the_default_segmenter(tmp_path):
    package = tmp_path / "looktwice"
    for folder in ("core", "dataset", "export", "model_repository", "train"):
        shutil.copytree(ROOT / folder, package / folder)
    (package / "__init__.py").touch()

    def key():
        code = "from looktwice.export.default_repository import fingerprint; print(fingerprint())"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    keys = [key()]
    assert key() == keys[0]
    for name in CHANGED:
        with (package / name).open("ab") as file:
            file.write(b"\n")
        keys.append(key())
    assert len(set(keys)) == len(keys)
