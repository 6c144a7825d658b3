"""One trained classifier, one enrolled product, one repository and one real Triton serve the whole run."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import settings
from PIL import Image

from looktwice.cli import main, options
from looktwice.client import Client, Embedded
from looktwice.core.inspection.settings import InspectorSettings
from looktwice.dataset.classes import find_classes
from looktwice.dataset.synthetic import drawings
from looktwice.export.exporter import export
from looktwice.serve import server
from looktwice.train.checkpoint import Checkpoint
from looktwice.train.classifier.config import ClassifierConfig, PromptConfig
from looktwice.train.classifier.training import train_classifier
from looktwice.train.inspection_network import InspectionNetwork
from looktwice.train.matcher.default import GATES
from looktwice.train.matcher.encoder import BackboneSpec

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of two workers, only one builds the full-size models."""
    for item in items:
        needs = {*item.fixturenames}
        item.add_marker(pytest.mark.xdist_group("full" if needs & {"demo", "enrolled", "runner"} else "small"))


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

    def run(*arguments, status=0, **variables):
        command = [Path(sys.executable).with_name("looktwice"), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=environment | variables)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        if "--json" in arguments:
            result.records = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return run


@pytest.fixture
def called(home, monkeypatch, capsys):
    """Runs the command in this process, which spares importing PyTorch. Returns what it printed."""
    monkeypatch.setattr(options, "cache_home", lambda: home / "cache" / "looktwice")

    def run(*arguments, status=0):
        capsys.readouterr()
        assert (main.app([*map(str, arguments)], standalone_mode=False) or 0) == status
        return capsys.readouterr()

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
def parts(home):
    """Twelve drawn images of each known class."""
    rng = np.random.default_rng(5)
    for kind in drawings.KNOWN:
        for index in range(12):
            save(drawings.hardware(rng, kind)[::4, ::4], home / "parts" / kind / f"{index}.png")
    return home / "parts"


@pytest.fixture(scope="session")
def tiny_backbone(home):
    """A local folder with an untrained DINOv2 of one narrow layer, for 28 px."""
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    transformers.Dinov2Model(config).save_pretrained(home / "tiny")
    transformers.ViTImageProcessor(size={"height": 28, "width": 28}).save_pretrained(home / "tiny")
    return str(home / "tiny")


@pytest.fixture(scope="session")
def tiny_checkpoint(parts, tiny_backbone, home):
    config = ClassifierConfig(tiny_backbone, share=0.5, prompts=PromptConfig(epochs=1))
    train_classifier(find_classes(parts), config, {kind: [kind] for kind in drawings.KNOWN}).save(
        home / "tiny-checkpoint"
    )
    return home / "tiny-checkpoint"


@pytest.fixture(scope="session")
def tiny_original(tiny_checkpoint, home):
    export({"classify": Checkpoint.load(tiny_checkpoint)}, home / "tiny-repository")
    return home / "tiny-repository"


@pytest.fixture
def tiny(tiny_original, tmp_path):
    """A repository with a quick classifier, for the test to change."""
    return shutil.copytree(tiny_original, tmp_path / "tiny-repository")


@pytest.fixture(scope="session")
def untrained_inspector():
    """Makes an inspection checkpoint on a DINOv2 of random weights. It is quick, and its verdicts mean nothing."""

    def make(width=32, layers=(1, 2), patch=14):
        torch.manual_seed(0)
        config = transformers.Dinov2Config(
            hidden_size=width,
            num_hidden_layers=layers[-1],
            num_attention_heads=2,
            image_size=4 * patch,
            patch_size=patch,
        )
        network = InspectionNetwork(transformers.Dinov2Model(config), BackboneSpec("untrained", layers, width, patch))
        return Checkpoint(
            network.eval(), {"task": "inspect", "settings": asdict(InspectorSettings(GATES)), "training": {}}
        )

    return make


@pytest.fixture(scope="session")
def released(home):
    """Unpacks the checkpoints, repository and answers that a released format wrote. Never write these anew."""

    def unpack(version):
        if not (home / f"format-{version}").exists():
            with tarfile.open(ROOT / "tests" / "fixtures" / f"format-{version}.tar.xz") as archive:
                archive.extractall(home, filter="data")
        return home / f"format-{version}"

    return unpack


@pytest.fixture(scope="session")
def offline():
    """Runs a command in a network namespace that has loopback only."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("this machine gives no network namespaces")
    loopback_up = "import fcntl, os, socket, struct, sys; "
    loopback_up += "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x49)); "
    loopback_up += "os.execv(sys.argv[1], sys.argv[1:])"

    def run(*command):
        full = ["unshare", "-rn", sys.executable, "-c", loopback_up, *map(str, command)]
        result = subprocess.run(full, capture_output=True, text=True, timeout=400)
        assert result.returncode == 0, result.stderr[-3000:]
        return result

    return run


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
