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
    tls_certificate: Annotated[Path | None, typer.Option(help="Serve gRPC over TLS, with this PEM file ...")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="... and this key.")] = None,
    tls_ca: Annotated[Path | None, typer.Option(help="Require a client certificate that this CA signed.")] = None,
) -> None:
    """Serve a repository on a local Triton, on loopback only, until Ctrl-C. A new export takes effect at once."""
    from ...client import Tls
    from ...serve import server

    tls = Tls(tls_ca, tls_certificate, tls_key) if tls_ca or tls_certificate or tls_key else None
    with suppress(KeyboardInterrupt), server.serve(repository, grpc_port, http_port, metrics_port, tls) as running:
        print(f"Ready: gRPC on {running.url}, HTTP on {running.http_url}, log in {running.log}", file=sys.stderr)
        running.watch()
