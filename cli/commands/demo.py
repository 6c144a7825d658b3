"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[Path, typer.Option(help="Where to write everything.")] = Path("looktwice-demo"),
) -> None:
    """Train, export, classify and inspect on drawn parts, with no server."""
    from ..demo_run import run_demo

    run_demo(out)
