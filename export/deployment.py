"""Write a repository's `deploy` folder: what it takes to serve it in NVIDIA's container."""

import hashlib
import shutil
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from ..core.store import manifest
from . import releases

FOLDER = "deploy"
TEMPLATES = Path(__file__).with_name(FOLDER)
ENGINE_BUILDER = (
    "cli",
    "client",
    "core",
    "dataset",
    "export",
    "model_repository",
)  # The packages that `engines` needs.


def write(repository: Path) -> None:
    """A file that the user has edited is left as it is."""
    steps = [releases.current(repository, name) for name in releases.names(repository)]
    targets = {manifest.read(step, "release")["target"] for step in steps}
    written, folder = manifest.read(repository, "repository").get(FOLDER, {}), repository / FOLDER
    folder.mkdir(exist_ok=True)
    templates = Environment(loader=FileSystemLoader(TEMPLATES), trim_blocks=True, keep_trailing_newline=True)
    for name in templates.list_templates(filter_func=lambda name: "__pycache__" not in name):
        text = templates.get_template(name).render(gpu=targets != {"cpu"}, tensorrt="tensorrt" in targets)
        file = folder / name.removesuffix(".jinja")
        if not file.exists() or written.get(file.name) == hashlib.sha256(file.read_bytes()).hexdigest():
            manifest.replace_file(file, text)
            written[file.name] = hashlib.sha256(text.encode()).hexdigest()
    manifest.write(repository, "repository", {FOLDER: written})
    if "tensorrt" in targets:
        for package in ENGINE_BUILDER:
            target = folder / "looktwice" / package
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(TEMPLATES.parents[1] / package, target, ignore=shutil.ignore_patterns("__pycache__"))
