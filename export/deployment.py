"""Write a repository's `deploy` folder: what it takes to serve it in NVIDIA's container."""

import hashlib
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from ..core.errors import InputError
from ..core.runtime.targets import Target, find_target
from ..core.store import ensembles, manifest
from . import servers

FOLDER = "deploy"
TEMPLATES = Path(__file__).with_name(FOLDER)
# What the supervisor and `engines` import. They run in the image, where looktwice is not installed.
PACKAGES = ("cli", "client", "core", "dataset", "export", "model_repository", "serve")
IMAGE_USER = 1000


def write(repository: Path) -> None:
    """A file that the user has edited is left as it is. If ours has changed since, it is put beside it as NAME.new."""
    folder = repository / FOLDER
    folder.mkdir(exist_ok=True)
    targets = _targets(repository)
    values = {
        "gpu": any(target.gpu for target in targets),
        "tensorrt": any(target.engines for target in targets),
        "user": _server_user(repository),
    }
    digests = manifest.read(repository, "repository").get(FOLDER, {})  # Of each file, as we last wrote it.
    templates = Environment(loader=FileSystemLoader(TEMPLATES), trim_blocks=True, keep_trailing_newline=True)
    for name in templates.list_templates(filter_func=lambda name: "__pycache__" not in name):
        content = templates.get_template(name).render(values).encode()
        file = folder / name.removesuffix(".jinja")
        is_edited = file.exists() and _digest(file.read_bytes()) not in (digests.get(file.name), _digest(content))
        if not is_edited:
            manifest.replace_file(file, content)
        elif digests.get(file.name) != _digest(content):
            manifest.replace_file(file.with_name(f"{file.name}.new"), content)
            print(f"You have edited {file}, and it is out of date: carry your edits to {file}.new", file=sys.stderr)
        digests[file.name] = _digest(content)
    manifest.write(repository, "repository", {FOLDER: digests})
    for package in PACKAGES:
        copy = folder / "looktwice" / package
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(TEMPLATES.parents[1] / package, copy, ignore=shutil.ignore_patterns("__pycache__"))


def _targets(repository: Path) -> list[Target]:
    targets = []
    for name in ensembles.names(repository):
        with suppress(InputError):  # One damaged model must not fail the export of another.
            targets.append(find_target(manifest.read(ensembles.current(repository, name), "release")["target"]))
    return targets


def _server_user(repository: Path) -> str:
    """Make the one folder that the container writes to, and return its owner as UID:GID. That is never root."""
    folder = repository / servers.FOLDER
    folder.mkdir(exist_ok=True)
    status = folder.stat()
    if status.st_uid:
        return f"{status.st_uid}:{status.st_gid}"
    if os.name == "posix":
        with suppress(OSError):  # The server then says that it cannot write there.
            os.chown(folder, IMAGE_USER, IMAGE_USER)
    return f"{IMAGE_USER}:{IMAGE_USER}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
