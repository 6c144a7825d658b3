"""`evaluate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .. import options

if TYPE_CHECKING:
    from ...client.base import BaseClient


def evaluate(
    cases: Annotated[
        Path, typer.Argument(help="A folder for each class; a CSV table of pairs; or a product's folder or COCO file.")
    ],
    repository: options.Repository = None,
    url: options.Url = None,
    model: options.Model = None,
    good: Annotated[int, typer.Option(min=0, help="Pairs: send this many good images with each support.")] = 0,
    threshold: Annotated[float | None, typer.Option(help="Measure at this one, not at the model's own.")] = None,
    calibrate: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Then serve a new threshold that passes this share of the known or good."),
    ] = None,
    gate: options.Gate = None,
    segmenter: options.Segmenter = None,
    parts: options.Parts = None,
    out: Annotated[Path | None, typer.Option(help="Write report.html and results.json here.")] = None,
    json: options.Json = False,
) -> None:
    """Measure how often a model is wrong, with 95% intervals."""
    from ...core.errors import InputError
    from ...dataset.parts import part_namer
    from ...evaluation.run import Evaluation
    from ...export.releases import republish

    if not cases.exists():
        raise InputError(f"{cases} does not exist")
    if calibrate is not None and not (0 < calibrate < 1 and repository and threshold is None):
        raise InputError("--calibrate takes a share between 0 and 1, needs --repository, and replaces --threshold")
    part_of, is_table = part_namer(parts), not cases.is_dir() and cases.suffix.lower() != ".json"
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with options.open_runner(repository, url, model, or_default=is_table) as runner:
        described = runner.describe(model or _likely_model(runner, cases))
        if described["task"] == "inspect" and not 0 <= (threshold or 0) <= 1:
            raise InputError(f"the threshold must be between 0 and 1, not {threshold}")
        evaluation = Evaluation(runner, described, part_of, threshold, calibrate, out, json)
        if described["task"] == "classify":
            change = evaluation.classes(cases)
        else:
            change = (
                evaluation.pairs(cases, good, gate, segmenter) if is_table else evaluation.product(cases, segmenter)
            )
    if change and repository:
        print(
            f"{described['model']}: release {republish(repository, described['model'], change)} has the new threshold. "
            "The rates above are the old one's: measure it on other images. `looktwice rollback` undoes it.",
            file=sys.stderr,
        )


def _likely_model(runner: "BaseClient", cases: Path) -> str:
    available = runner.models()
    if "classify" not in available or not cases.is_dir() or any(cases.glob("*/*.json")):
        return "inspect"
    classes = set(runner.describe("classify").get("classes", ()))
    return "classify" if "inspect" not in available or classes & {path.name for path in cases.iterdir()} else "inspect"
