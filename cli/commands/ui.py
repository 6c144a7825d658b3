"""`ui`."""

from typing import Annotated

import typer

from .. import options


def ui(
    repository: options.Repository = None,
    url: options.Url = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 7860,
) -> None:
    """Open a local page to mark a defect, try it on other images, and see why each was judged so."""
    from ..ui.app import serve_page

    with options.open_runner(repository, url, None, or_default=True) as runner:
        serve_page(runner, port)
