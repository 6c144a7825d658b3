"""`info`."""

import json as json_module
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import options


def info(
    folder: Annotated[Path | None, typer.Argument(help="A checkpoint or a repository.")] = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Describe a checkpoint, a repository or a running server."""
    from ...client.printing import printable
    from ...core.errors import InputError
    from ...core.store import manifest, repository

    if bool(folder) == bool(url):
        raise InputError("give either a folder or --url HOST:PORT")
    if folder and not (folder / repository.MODELS).is_dir():
        document = manifest.read(folder, "checkpoint")
        records = [{"checkpoint": str(folder), **repository.summary(document), "training": document["training"]}]
    else:
        with options.open_runner(folder, url, None) as runner:
            records = [runner.describe(name) for name in runner.models()]
    for record in records:
        print(json_module.dumps(record) if json else "\n".join(map(printable, _lines(record))) + "\n")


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
