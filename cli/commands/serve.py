"""`serve`."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from .. import options


def serve(
    repository: options.RepositoryArgument,
    grpc_port: int = 8001,
    http_port: int = 8000,
    metrics_port: int = 8002,
    tls_certificate: Annotated[Path | None, typer.Option(help="Serve gRPC over TLS, with this PEM file ...")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="... and this key.")] = None,
    tls_ca: Annotated[Path | None, typer.Option(help="Require a client certificate that this CA signed.")] = None,
    log: Annotated[
        Path | None, typer.Option(help="Add the log to this file. [default: a new one in ~/.cache/looktwice/logs]")
    ] = None,
) -> None:
    """Serve a repository on a local Triton, on loopback only, until Ctrl-C. A new export takes effect at once."""
    from ...client import Tls
    from ...serve import server

    tls = Tls(tls_ca, tls_certificate, tls_key) if tls_ca or tls_certificate or tls_key else None
    log = log or options.cache_home() / "logs" / f"serve-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}.log"
    serving = server.serve(repository, grpc_port, http_port, metrics_port, tls, log=log, say=options.say)
    with suppress(KeyboardInterrupt), serving as running:
        options.say(f"Ready: gRPC on {running.url}, HTTP on {running.http_url}, log in {running.log}")
        running.watch()
