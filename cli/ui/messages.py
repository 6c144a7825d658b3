"""Errors, as the page shows them."""

import html
from collections.abc import Iterator
from contextlib import contextmanager

import gradio as gr

from ...core.errors import LooktwiceError


@contextmanager
def shown() -> Iterator[None]:
    try:
        yield
    except (LooktwiceError, OSError) as error:
        raise gr.Error(html.escape(str(error)), print_exception=False) from error
