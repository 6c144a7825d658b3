import shutil

import pytest

from looktwice.dataset.synthetic import drawings
from looktwice.export.exporter import Options, export
from looktwice.train.checkpoint import Checkpoint


@pytest.fixture(scope="session")
def exported(demo, enrolled, product, tmp_path_factory):
    """The demo's classifier and the enrolled plates, on the default backbone, in FP16 for TensorRT."""
    folder = tmp_path_factory.mktemp("gpu")
    for kind in drawings.KNOWN:
        for index in range(3):
            (folder / "images" / kind).mkdir(parents=True, exist_ok=True)
            shutil.copy(demo / "classes" / kind / f"{index}.png", folder / "images" / kind)
    checkpoints = {"classify": Checkpoint.load(demo / "checkpoint"), "plates": Checkpoint.load(enrolled)}
    export(
        checkpoints,
        folder / "repository",
        Options("tensorrt", images={"classify": folder / "images", "plates": product}),
    )
    return folder / "repository"
