"""`evaluate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .. import dataset_options, options

if TYPE_CHECKING:
    from ...evaluation.proposal import Proposal


def evaluate(
    cases: Annotated[
        Path, typer.Argument(help="A folder for each class; a CSV table of pairs; or a product, as `enroll` reads it.")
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
    yes: Annotated[
        bool, typer.Option("--yes", help="Confirm a new threshold that lets known defects pass, without being asked.")
    ] = False,
    gate: options.Gate = None,
    segmenter: options.Segmenter = None,
    parts: options.Parts = None,
    split: dataset_options.Split = None,
    reviewed: dataset_options.Reviewed = False,
    unlabelled: dataset_options.Unlabelled = None,
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Keep the images that the model was trained on. They flatter it.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="Write report.html and results.json here.")] = None,
    json: options.Json = False,
) -> None:
    """Count a model's escapes and false rejects, with 95% intervals."""
    from ...evaluation.run import Evaluation, EvaluationConfig

    config = EvaluationConfig(
        cases=cases,
        repository=repository,
        model=model,
        good=good,
        threshold=threshold,
        calibrate=calibrate,
        gate=gate,
        segmenter=segmenter,
        parts=parts,
        reading=dataset_options.read_options(split, reviewed, unlabelled),
        include_trained=include_trained,
        out=out,
        as_json=json,
    )
    with options.open_runner(repository, url, model, or_default=config.is_table) as runner:
        evaluation = Evaluation(runner, config)
        proposal = evaluation.run()
    if proposal and repository:
        _publish(proposal, repository, evaluation.model, confirmed=yes)


def _publish(proposal: "Proposal", repository: Path, measured: dict[str, Any], confirmed: bool) -> None:
    from ...client.printing import printable
    from ...core.errors import InputError
    from ...export.releases import republish

    for line in proposal.explanation:
        options.say(printable(line))
    if proposal.objection:
        warning = f"Warning: {printable(proposal.objection)}."
        if confirmed:
            options.say(warning)
        elif not (sys.stdin.isatty() and typer.confirm(f"{warning}\nServe them all the same?", err=True)):
            raise InputError(f"{proposal.objection}. Nothing was changed. To serve them all the same, add --yes")
    release = republish(
        repository,
        measured["model"],
        lambda _: proposal.settings,
        calibration=proposal.record,
        replaces=measured["release"],
    )
    options.say(
        f"{measured['model']}: release {release} has the new threshold. "
        "The rates above are the old one's: measure it on other images. `looktwice rollback` undoes it."
    )
