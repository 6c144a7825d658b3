"""One trained classifier, one enrolled product, one repository and one real Triton serve the whole run."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from looktwice.cli import drawings, server
from looktwice.client import Client, Embedded

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


@pytest.fixture(scope="session")
def write_image():
    return save


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def looktwice(home):
    """Runs the command, checks its exit status, and parses `--json` into `.records`."""
    hub = os.environ.get("HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface"))
    environment = os.environ | {"XDG_CACHE_HOME": str(home / "cache"), "HF_HOME": str(hub)}

    def run(*arguments, status=0):
        command = [Path(sys.executable).with_name("looktwice"), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        if "--json" in arguments:
            result.records = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run


@pytest.fixture(scope="session")
def demo(looktwice, home):
    result = looktwice("demo", "--out", home / "demo")
    (home / "demo.txt").write_text(result.stdout)
    return home / "demo"


@pytest.fixture(scope="session")
def product(home):
    rng, root = np.random.default_rng(1), home / "plates"
    for defect, count in (("scratch", 4), ("stain", 4), (None, 26)):
        for index in range(count):
            image, mask = drawings.plate(rng, defect, (168, 168))
            save(image, root / "images" / (defect or "good") / f"{index}.png")
            if defect:
                save(mask, root / "masks" / defect / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def enrolled(looktwice, product, home):
    result = looktwice("enroll", product, "--out", home / "enrolled")
    (home / "enrolled.txt").write_text(result.stdout)
    return home / "enrolled"


@pytest.fixture(scope="session")
def repository(looktwice, demo, enrolled):
    """The demo's `classify` and `inspect`, and the enrolled product as `plates`."""
    looktwice("export", f"plates={enrolled}", "--out", demo / "repository")
    return demo / "repository"


@pytest.fixture(scope="session")
def triton(repository):
    with server.serve(repository) as running:
        yield running


@pytest.fixture(scope="session")
def embedded(repository):
    with Embedded(repository) as runner:
        yield runner


@pytest.fixture(scope="session")
def client(triton):
    with Client(triton.url) as runner:
        yield runner


@pytest.fixture(scope="session")
def scratch():
    """A support: a plate with a scratch, and its mask."""
    return drawings.plate(np.random.default_rng(2), "scratch", (196, 196))


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Unpacks an archive of real data, or skips."""
    unpacked = tmp_path_factory.mktemp("shared")

    def unpack(name):
        archive = Path(os.environ.get("LOOKTWICE_DATA", ROOT.parent / "shared" / "data"), f"{name}.tar.gz")
        if not archive.exists():
            pytest.skip(f"the real data is not at {archive}")
        if not (unpacked / name).exists():
            with tarfile.open(archive) as tar:
                tar.extractall(unpacked, filter="data")
        return unpacked / name

    return unpack
