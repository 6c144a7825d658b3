"""Read which release a repository's ensembles point at.

Releases carry this file but never import it, so a server does not need tritonclient.
"""

from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from ..errors import InputError
from . import manifest
from .repository import CONFIG, MODELS, check_model, public_names

protobuf: Any = model_config_pb2  # Generated at import, so it has no static types.


def read_config(folder: Path) -> Any:
    """The `config.pbtxt` of one Triton model, as Triton's own `ModelConfig`."""
    try:
        return text_format.Parse((folder / CONFIG).read_bytes(), protobuf.ModelConfig())
    except (OSError, UnicodeDecodeError, text_format.ParseError) as error:
        raise InputError(f"{folder / CONFIG} is damaged: {error}. Export the model again") from error


def names(repository: Path) -> list[str]:
    """The models that can be called."""
    return public_names(path.name for path in (repository / MODELS).glob("*"))


def current(repository: Path, name: str) -> Path:
    """The folder of the decide step that a model's ensemble points at, as Triton would resolve it."""
    manifest.read(repository, "repository")
    check_model(name, names(repository), repository)
    ensemble = repository / MODELS / name
    steps = read_config(ensemble).ensemble_scheduling.step
    if not steps:
        raise InputError(f"{ensemble / CONFIG} is damaged: it names no step. Export the model again")
    return repository / MODELS / steps[-1].model_name
