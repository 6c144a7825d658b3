"""`rollback`."""

from typing import Annotated

import typer

from .. import options


def rollback(
    repository: options.RepositoryArgument,
    model: Annotated[str | None, typer.Option(help="Needed when the repository holds several.")] = None,
    urls: options.Servers = None,
) -> None:
    """Serve the release that the current one replaced. Running it again undoes that."""
    from ...core.errors import InputError
    from ...core.store import ensembles, manifest
    from ...export import releases

    manifest.read(repository, "repository")
    names = [model] if model else ensembles.names(repository)
    if len(names) != 1:
        raise InputError(f"say which --model to roll back: {', '.join(names)}")
    release = releases.roll_back(repository, names[0], options.waiting_for(urls))
    options.say(f"{names[0]}: release {release}")
