"""Write the part of a release that does not depend on its weights: the decide step's code and config."""

import shutil
from pathlib import Path

from .. import core
from . import configs


def write(folder: Path, task: str) -> None:
    """Give a decide step its own copy of today's code, so that it answers the same after looktwice is upgraded."""
    version = folder / "1"
    package = version / "looktwice"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(configs.TEMPLATES / f"{task}_decide" / "1", version, ignore=ignore)
    shutil.copytree(Path(core.__file__).parent, package / "core", ignore=ignore)
    (package / "model_repository").mkdir()
    for module in configs.TEMPLATES.glob("*.py"):
        shutil.copy(module, package / "model_repository")
    (package / "__init__.py").touch()
    (version / "__pycache__").touch()  # A file, so that Triton's stub cannot write into the release.
    configs.write(folder, configs.decide_config(task))
