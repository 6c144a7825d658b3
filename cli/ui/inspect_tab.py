"""Mark a defect, try it on other images, and see the cycle behind each verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from ...client import Finding, InputError, Inspection, LooktwiceError, pictures
from ...client.base import BaseClient
from .marking import Mark, save_product
from .messages import shown

SIDE = 1024  # Pictures are shown no larger.
PANELS = ("Support and its mask", "Query", "Forward mask", "Restored mask (blue: marked)")
COLUMNS = ["image", "verdict", "defect", "confidence", "threshold"]
GRID: dict[str, Any] = {"columns": 4, "fit_columns": False, "object_fit": "contain"}


@dataclass(frozen=True)
class Case:
    """A query and its findings, which keep their masks whatever the verdict."""

    query: Path
    picture: np.ndarray
    findings: Sequence[Finding]
    marks: Sequence[Mark]
    error: str = ""

    def at(self, threshold: float | None) -> Inspection:
        judged = (
            finding
            if threshold is None
            else replace(finding, threshold=threshold, found=finding.confidence >= threshold)
            for finding in self.findings
        )
        return Inspection("", "", tuple(judged))


def build(runner: BaseClient, models: Sequence[str]) -> None:
    marks, cases, chosen, moved = gr.State([]), gr.State([]), gr.State(0), gr.State(None)
    with gr.Row():
        with gr.Column():
            gr.Markdown("### 1. Mark a defect")
            support = gr.File(label="An image with the defect", height=130, elem_id="support")
            editor = gr.ImageEditor(
                label="Paint over every instance of it",
                sources=(),
                transforms=(),
                layers=False,
                format="png",
                height=460,
                brush=gr.Brush(default_size=12, colors=["#2850aa"], color_mode="fixed"),
                elem_id="editor",
            )
            with gr.Row():
                name = gr.Textbox("defect", label="Its name")
                tool = gr.Radio(["paint", "box"], value="paint", label="Strokes", info="For a box, draw its diagonal.")
            with gr.Row():
                add, forget = gr.Button("Add this example", variant="primary"), gr.Button("Forget the examples")
            examples = gr.Gallery(label="Examples", height=190, elem_id="examples", **GRID)
            good = gr.File(label="Good images (optional)", file_count="multiple", height=130, elem_id="good")
            with gr.Row(equal_height=True):
                folder, save = gr.Textbox("product", label="Product folder"), gr.Button("Save for enroll")
            saved = gr.Textbox(label="Saved", visible=False, interactive=False)
        with gr.Column():
            gr.Markdown("### 2. Try it")
            queries = gr.File(label="Images to inspect", file_count="multiple", height=130, elem_id="queries")
            with gr.Row(equal_height=True):
                model = gr.Dropdown(list(models), label="Model", info="With no example, its enrolled defects.")
                run = gr.Button("Inspect", variant="primary")
            threshold = gr.Slider(0, 1, 0.8, step=0.001, label="Threshold", elem_id="threshold")
            summary = gr.Textbox(label="Verdicts", info="Click a picture to see why.", interactive=False)
            overlays = gr.Gallery(show_label=False, allow_preview=False, height=440, elem_id="overlays", **GRID)
            table = gr.Dataframe(headers=COLUMNS, interactive=False, max_height=260)
    gr.Markdown("### 3. See why")
    reason = gr.Textbox(label="The round trip", interactive=False)
    with gr.Row(elem_id="panels"):
        panels = [gr.Image(label=title, interactive=False, format="png", buttons=["fullscreen"]) for title in PANELS]

    def show(event: Any) -> None:
        event.success(_verdicts, [cases, moved], [summary, overlays, table]).success(
            _explain, [cases, chosen, moved], [reason, *panels]
        )

    support.change(_open, support, editor)
    add.click(_add, [marks, support, editor, tool, name], [marks, examples])
    forget.click(lambda: ([], []), None, [marks, examples])
    save.click(_save, [folder, marks, good], saved)
    show(run.click(partial(_inspect, runner), [model, marks, good, queries], [cases, threshold, chosen, moved]))
    show(threshold.input(partial(_move, runner), [model, cases, threshold], [cases, moved], trigger_mode="always_last"))
    overlays.select(_select, None, chosen).then(_explain, [cases, chosen, moved], [reason, *panels])


def _open(file: str | None) -> np.ndarray | None:
    with shown():
        return pictures.displayable(file, SIDE) if file else None


def _add(marks: list[Mark], file: str | None, drawn: Any, tool: str, name: str) -> tuple[list[Mark], list[Any]]:
    with shown():
        if not file:
            raise InputError("upload an image with the defect first")
        marks = [*marks, Mark.from_strokes(Path(file), drawn["layers"], tool == "box", name)]
        return marks, [(_marked(mark), mark.defect) for mark in marks]


def _save(folder: str, marks: list[Mark], good: list[str] | None) -> Any:
    with shown():
        root = save_product(folder, marks, [Path(file) for file in good or ()])
    return gr.Textbox(f"{root}. Next: looktwice enroll PRODUCT --out CHECKPOINT", visible=True)


def _inspect(
    runner: BaseClient, model: str, marks: list[Mark], good: list[str] | None, queries: list[str] | None
) -> tuple[list[Case], Any, int, None]:
    cases = []
    supports = [(mark.image, mark.mask, mark.defect) for mark in marks]
    with shown():
        if not queries or not (marks or runner.describe(model).get("defects")):
            raise InputError("add a marked example, and some images to inspect")
    for query in map(Path, queries):
        try:
            found = runner.inspect(
                query, supports, model=model, good=(good or []) if marks else [], all_masks=bool(marks)
            ).findings
            cases.append(Case(query, pictures.displayable(query, SIDE), found, marks))
        except LooktwiceError as error:
            cases.append(Case(query, np.full((64, 64, 3), 128, np.uint8), (), marks, str(error)))
    own = next((case.findings[0].threshold for case in cases if case.findings), None)
    return cases, gr.skip() if own is None else round(own, 3), 0, None


def _move(runner: BaseClient, model: str, cases: list[Case], threshold: float) -> tuple[list[Case], float | None]:
    """An enrolled defect's regions depend on the threshold, so those are asked for again."""
    if not cases or cases[0].marks:
        return cases, threshold
    with shown():
        ask = partial(runner.inspect, model=model, threshold=threshold)
        return [case if case.error else replace(case, findings=ask(case.query).findings) for case in cases], None


def _select(event: gr.SelectData) -> int:
    return int(event.index)


def _verdicts(cases: list[Case], threshold: float | None) -> tuple[str, list[Any], list[list[str]]]:
    gallery, rows, said = [], [], []
    for case in cases:
        answer = case.at(threshold)
        said.append("error" if case.error else answer.verdict)
        gallery.append((case.picture if case.error else pictures.overlay(case.picture, answer), case.query.name))
        rows += [[case.query.name, "error", case.error, "", ""]] * bool(case.error)
        rows += [
            [case.query.name, said[-1], f.defect, f"{f.confidence:.3f}", f"{f.threshold:.3f}"] for f in answer.findings
        ]
    return ", ".join(f"{said.count(name)} {name}" for name in ("pass", "fail", "error") if name in said), gallery, rows


def _explain(cases: list[Case], index: int, threshold: float | None) -> list[Any]:
    if not cases or (case := cases[index]).error:
        return [cases[index].error if cases else "", None, None, None, None]
    finding = max(case.at(threshold).findings, key=lambda each: (each.found, each.confidence))
    forward = pictures.outlined(case.picture, finding.mask, pictures.RED)
    judged = (
        f"confidence {finding.confidence:.3f} is {'at or over' if finding.found else 'under'} {finding.threshold:.3f}"
    )
    said = f"{case.query.name}, {finding.defect}: {'found' if finding.found else 'not found'}, since {judged}."
    if not case.marks:
        return [f"{said} Enrolled defects have no reverse pass.", None, case.picture, forward, None]
    support = _marked(next(mark for mark in case.marks if mark.defect == finding.defect))
    factors = f"p_f {finding.p_forward:.3f}, p_r {finding.p_reverse:.3f}, IoU {finding.cycle_iou:.3f}"
    return [
        f"{said} {factors}.",
        support,
        case.picture,
        forward,
        pictures.outlined(support, finding.restored, pictures.RED),
    ]


def _marked(mark: Mark) -> np.ndarray:
    return pictures.outlined(pictures.displayable(mark.image, SIDE), mark.mask, pictures.BLUE)
