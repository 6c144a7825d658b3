"""Classify an image, and see both passes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gradio as gr

from ...client import pictures
from ...client.base import BaseClient
from .messages import shown

EMPTY = ["", "", None, "", None]


def build(runner: BaseClient, models: Sequence[str]) -> None:
    with gr.Row(equal_height=True):
        file = gr.File(label="An image to classify", height=130, elem_id="unlabelled")
        model = gr.Dropdown(list(models), label="Classifier")
    answer = gr.Textbox(label="Answer", interactive=False)
    outputs: list[Any] = [answer]
    with gr.Row(elem_id="passes"):
        for title, picture in (("First pass", "The image"), ("Second pass", "Under its class's prompt")):
            with gr.Column():
                outputs.append(gr.Textbox(label=title, interactive=False))
                outputs.append(
                    gr.Image(label=picture, interactive=False, format="png", height=380, buttons=["fullscreen"])
                )
    # Emptied first, so that an error never leaves the last image's answer standing.
    gr.on([file.change, model.change], lambda: EMPTY, None, outputs).then(
        partial(_classify, runner), [file, model], outputs
    )


def _classify(runner: BaseClient, file: str | None, model: str) -> list[Any]:
    if not file:
        return EMPTY
    with shown():
        served, both = (runner.classify(file, model=model, both_passes=forced) for forced in (False, True))
        picture = pictures.displayable(file, 1024)
    first = both.preliminary_class + ("" if both.plain_score is None else f", score {both.plain_score:.2f}")
    skipped = "" if served.passes == 2 else " (skipped in service)"
    return [
        f"{served.label or 'unknown'}: score {served.score:.2f}, threshold {served.threshold:.2f}",
        first,
        picture,
        f"{both.best_class}, score {both.score:.2f} over both passes{skipped}",
        both.prompted,
    ]
