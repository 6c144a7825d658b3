"""`serve`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def serve(
    repository: Annotated[Path, typer.Argument(help="A folder written by export.")],
    grpc_port: int = 8001,
    http_port: int = 8000,
    metrics_port: int = 8002,
) -> None:
    """Serve a repository on a local Triton, on loopback only, until Ctrl-C."""
    from . import server

    with suppress(KeyboardInterrupt), server.serve(repository, grpc_port, http_port, metrics_port) as running:
        print(f"Ready: gRPC on {running.url}, HTTP on {running.http_url}, log in {running.log}", file=sys.stderr)
        running.watch()
