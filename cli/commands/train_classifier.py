"""`train classifier`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .. import dataset_options, options

if TYPE_CHECKING:
    from ...core.store.manifest import Manifest

Images = Annotated[Path, typer.Argument(help="A folder with one folder of images for each class.")]
Classes = Annotated[str | None, typer.Option(metavar="A,B,C", help="Use only these folders.")]


def classifier(
    images: Images,
    out: options.Checkpoint,
    classes: Classes = None,
    split: dataset_options.Split = None,
    accept: Annotated[float, typer.Option(help="The share of known images to accept.")] = 0.95,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="A transformers or timm/... model, by name or folder.  [default: DINOv2-small]"
        ),
    ] = None,
    classifier: Annotated[
        str | None, typer.Option(metavar="ID", help="Your trained classifier. Its head and preprocessing are kept.")
    ] = None,
    scratch: Annotated[
        Literal["softmax", "arpl", "dias"] | None, typer.Option(help="Train a VGG32 from scratch, in this way.")
    ] = None,
    scratch_epochs: Annotated[float, typer.Option(min=1)] = 100,
    size: Annotated[int | None, typer.Option(min=16, help="The side that pictures are stretched to.")] = None,
    preset: Annotated[Literal["default", "paper"], typer.Option(help="paper runs Algorithms 1 and 2.")] = "default",
    knowledge: options.Knowledge = None,
    min_weight: options.MinWeight = 1.0,
    replace_: options.Replace = False,
    text_model: Annotated[str | None, typer.Option(metavar="ID", help="Encodes the sentences.")] = None,
    epochs: Annotated[
        int | None, typer.Option(min=0, help="Of prompt training.  [default: 10, up to 100 steps]")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, help="End prompt training by the clock. The run will not repeat.")
    ] = None,
    frame: Annotated[bool, typer.Option("--frame", help="Put the prompt round the picture, not on it.")] = False,
    prompted_share: Annotated[
        float | None, typer.Option(min=0, max=1, help="The second pass's part in the score.  [default: chosen]")
    ] = None,
    unknown: Annotated[Path | None, typer.Option(metavar="DIR", help="Real unknowns, to choose that share by.")] = None,
    parts: options.Parts = None,
    seed: options.Seed = 0,
) -> None:
    """Train an open-set classifier. It needs no examples of the unknown.

    After an interrupt, the same command resumes.
    """
    from ...core.errors import InputError
    from ...core.imaging import folders
    from ...core.store import manifest
    from ...dataset.classes import read_classes
    from ...train.classifier.config import PRESETS, ScratchConfig
    from ...train.classifier.knowledge import gather, or_names

    if sum(map(bool, (backbone, classifier, scratch))) > 1:
        raise InputError("give only one of --backbone, --classifier and --scratch")
    if classifier and size:
        raise InputError("--classifier keeps its own preprocessing, so it takes no --size")
    if preset == "paper" and (unknown or prompted_share is not None):
        raise InputError("the paper's second pass answers alone, so it takes no --unknown or --prompted-share")
    manifest.check_replaceable(out, "checkpoint")
    config = PRESETS["scratch" if scratch and preset == "default" else preset]
    from_scratch = scratch or (config.scratch and not (backbone or classifier))
    config = _given(
        replace(
            config,
            scratch=ScratchConfig(scratch or "softmax", scratch_epochs) if from_scratch else None,
            prompts=_given(config.prompts, epochs=epochs, minutes=minutes, shrink=frame),
        ),
        backbone=backbone,
        classifier=classifier,
        size=size,
        text_model=text_model,
        accept=accept,
        seed=seed,
        share=prompted_share,
    )
    dataset = read_classes(images, options.listed(classes), options.listed(split))
    dataset_options.say(dataset.describe())
    found = dataset.classes
    strangers = folders.expand([unknown] if unknown else [])
    paths = [path for each in found.values() for path in each]
    if both := {path.resolve() for path in strangers} & {path.resolve() for path in paths}:
        raise InputError(f"{both.pop()} is both known and unknown: move --unknown out, or list the known --classes")
    described = or_names(gather(list(found), knowledge or [], min_weight, options.cache_home(), replace_))

    from ...dataset.parts import part_namer
    from ...train.classifier.training import train_classifier
    from ...train.common.loop import ResumeState

    budgetless = replace(config, accept=0, prompts=replace(config.prompts, epochs=0, minutes=0))
    resume = ResumeState.beside(out, (budgetless, described, parts), paths)
    checkpoint = train_classifier(found, config, described, strangers, resume, part_namer(parts))
    checkpoint.manifest["training"]["sentences"] = {name: len(group) for name, group in described.items()}
    checkpoint.save(out)
    resume.clear()
    print(f"Wrote {out}.", *_summary(checkpoint.manifest), sep="\n", file=sys.stderr)


def _given(config: Any, **changes: object) -> Any:
    return replace(config, **{name: value for name, value in changes.items() if value is not None})


def _summary(document: "Manifest") -> list[str]:
    report, share = document["training"], document["settings"]["share"]
    lines = [
        f"On {report['held_out_images']} held-out images it is {report['held_out_accuracy']:.1%} accurate.",
        f"It should accept {report['recipe']['accept']:.1%} of known images "
        f"(at least {report['accept_lower_bound']:.1%}, at 95% confidence).",
    ]
    if report["recipe"]["classifier"]:
        lines.append("That holds only if your classifier was not trained on these images.")
    if gain := report["prompt_gain"]:
        against = "your unknowns" if gain["real_unknowns"] else "classes left out in turn"
        lines.append(
            f"Against {against}, the prompted pass adds {100 * gain['auroc']:.2f} +- {100 * gain['error']:.2f} AUROC."
        )
    if share:
        rate = report["second_pass_rate"]
        return [*lines, f"The prompted pass makes {share:.0%} of the score, and runs for {rate:.0%} of known images."]
    return [*lines, "The prompted pass has shown no sure gain, so it is not used."]
