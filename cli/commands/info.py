"""`info`."""

import json as json_module
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import dataset_options, options


def info(
    folder: Annotated[Path | None, typer.Argument(help="A checkpoint, a repository or a dataset.")] = None,
    url: options.Url = None,
    json: options.Json = False,
    split: dataset_options.Split = None,
    reviewed: dataset_options.Reviewed = False,
    unlabelled: dataset_options.Unlabelled = None,
) -> None:
    """Describe a checkpoint, a repository, a running server or a dataset."""
    from ...client.printing import printable
    from ...core.errors import InputError
    from ...core.store import manifest, repository
    from ...dataset.converting import read_any

    if bool(folder) == bool(url):
        raise InputError("give either a folder or --url HOST:PORT")
    is_repository = folder is not None and (folder / repository.MODELS).is_dir()
    if folder and not is_repository and not _is_checkpoint(folder):
        dataset = read_any(folder, dataset_options.read_options(split, reviewed, unlabelled))
        print(json_module.dumps(dataset.summary()) if json else "\n".join(map(printable, dataset.describe())))
        return
    if folder and not is_repository:
        document = manifest.read(folder, "checkpoint")
        records = [{"checkpoint": str(folder), **repository.summary(document), "training": document["training"]}]
    else:
        with options.open_runner(folder, url, None) as runner:
            records = [runner.describe(name) for name in runner.models()]
    for record in map(_with_digests_counted, records):
        print(json_module.dumps(record) if json else "\n".join(map(printable, _lines(record))) + "\n")


def _is_checkpoint(folder: Path) -> bool:
    """Also true of a damaged one. Other tools leave a manifest.json in their datasets too."""
    from ...core.store import manifest
    from ...dataset.files import json_keys

    if not (folder / manifest.FILE).is_file():
        return any(folder.glob("*.safetensors"))
    keys = json_keys(folder / manifest.FILE)
    return keys is None or "looktwice" in keys


def _with_digests_counted(record: dict[str, Any]) -> dict[str, Any]:
    """A model lists a digest for each image that it was trained on, which nobody wants to read."""
    shown = {name: _with_digests_counted(value) if isinstance(value, dict) else value for name, value in record.items()}
    if isinstance(shown.get("image_digests"), list):
        shown["image_digests"] = len(shown["image_digests"])
    return shown


def _lines(record: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for name, value in record.items():
        if isinstance(value, dict):
            lines += [f"{indent}{name}:", *_lines(value, indent + "  ")]
        elif isinstance(value, list):
            if not any(isinstance(item, dict) for item in value):  # A training's history is left to --json.
                more = f" and {len(value) - 30} more" if len(value) > 30 else ""
                lines.append(f"{indent}{name}: {', '.join(map(str, value[:30]))}{more}")
        elif value is not None:
            lines.append(f"{indent}{name}: {f'{value:.4g}' if isinstance(value, float) else value}")
    return lines
