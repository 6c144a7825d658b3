"""`train classifier`, `enroll` and `export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from . import options

Out = Annotated[Path, typer.Option(metavar="CHECKPOINT", help="The folder to write.")]


def classifier(
    images: Annotated[Path, typer.Argument(help="A folder with one folder of images for each class.")],
    out: Out,
    classes: Annotated[str | None, typer.Option(metavar="A,B,C", help="Use only these folders.")] = None,
    backbone: Annotated[
        str, typer.Option(metavar="ID", help="A transformers or timm/... model, by name or folder.")
    ] = "facebook/dinov2-small",
    knowledge: Annotated[
        list[Path] | None, typer.Option(help='A ConceptNet dump, or lines of "class: a sentence".')
    ] = None,
    accept: Annotated[float, typer.Option(help="The share of known images to accept.")] = 0.95,
    text_model: Annotated[
        str, typer.Option(metavar="ID", help="Encodes the sentences, by name or folder.")
    ] = "sentence-transformers/all-MiniLM-L6-v2",
    min_weight: Annotated[float, typer.Option(help="Pass over ConceptNet edges lighter than this.")] = 1.0,
    epochs: Annotated[int, typer.Option(min=0, help="Train the prompts for this many epochs ...")] = 10,
    minutes: Annotated[float, typer.Option(min=0, help="... or this long, whichever ends first.")] = 5.0,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train an open-set classifier. It needs no examples of the unknown."""
    from ..core import manifest
    from ..train.classifier.prompts import PromptRecipe
    from ..train.classifier.training import Recipe, train_classifier

    manifest.check_replaceable(out, "checkpoint")
    recipe = Recipe(backbone, text_model, min_weight, accept, seed, PromptRecipe(epochs, minutes))
    chosen = [name.strip() for name in classes.split(",") if name.strip()] if classes else None
    checkpoint = train_classifier(images, recipe, chosen, knowledge or [])
    checkpoint.save(out)
    report = checkpoint.manifest["training"]
    print(
        f"Wrote {out}. On {report['held_out_images']} held-out images it is "
        f"{report['held_out_accuracy']:.1%} accurate.\n"
        f"It should accept {accept:.1%} of known images "
        f"(at least {report['accept_lower_bound']:.1%}, at 95% confidence).",
        file=sys.stderr,
    )


def enroll(
    product: Annotated[Path, typer.Argument(help="A product's folder, or a COCO file.")],
    out: Out,
    segmenter: Annotated[
        Path | None,
        typer.Option(metavar="CHECKPOINT", help="Build on this segmenter, not on the default one."),
    ] = None,
    yield_: Annotated[float, typer.Option("--yield", help="The share of good parts to pass.")] = 0.95,
    parts: options.Parts = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="Never report here: a mask file, or a box X,Y,WIDTH,HEIGHT.")
    ] = None,
    min_area: Annotated[int, typer.Option(min=1, help="Never report a region of fewer pixels.")] = 1,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="DEFECT=T", help="Use this in place of the calibrated threshold."),
    ] = None,
    compare: Annotated[
        list[Path] | None,
        typer.Option(help="When enrolling again, show changed verdicts on these images as well as the product's."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Turn a product's marked and good images into named defects with a calibrated yield."""
    from ..core import folders, manifest
    from ..train.checkpoint import Checkpoint
    from ..train.product.changes import changed_verdicts
    from ..train.product.enrolment import Enrolment, Request
    from . import enrolling

    manifest.check_replaceable(out, "checkpoint")
    previous = None if manifest.is_vacant(out) else Checkpoint.load(out)
    others = folders.expand(compare or [])
    controls, overrides = enrolling.controls(ignore or [], min_area), enrolling.overrides(threshold or [])
    enrolment = Enrolment(product, Request(yield_, parts, controls, overrides, seed), segmenter, options.cache_home())
    checkpoint = enrolment.run()
    saved = list(dict.fromkeys([*(sample.path for sample in enrolment.product.samples), *others]))
    changes = previous and changed_verdicts(previous, checkpoint, saved, options.cache_home())
    checkpoint.save(out)
    enrolling.report(out, checkpoint.manifest, changes)


def export(
    out: Annotated[Path, typer.Option(metavar="REPOSITORY", help="A new or an existing repository.")],
    checkpoints: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=]CHECKPOINT...", help="With none, the default segmenter."),
    ] = None,
    target: Annotated[str, typer.Option(help="Where the graphs will run. Only cpu so far.")] = "cpu",
) -> None:
    """Write checkpoints into a Triton repository, once their ONNX graphs answer as PyTorch does."""
    from ..core.errors import InputError

    if target != "cpu":
        raise InputError(f"the target {target!r} is not supported: use --target cpu")
    from ..export.repository import export
    from ..train.checkpoint import Checkpoint
    from ..train.segmenter.default import default_checkpoint

    named = {}
    for argument in checkpoints or []:
        name, _, folder = (
            ("", "", argument) if Path(argument).exists() or "=" not in argument else argument.partition("=")
        )
        checkpoint = Checkpoint.load(Path(folder).expanduser())
        if named.setdefault(name or checkpoint.manifest["task"], checkpoint) is not checkpoint:
            raise InputError(
                f"two checkpoints would be called {name or checkpoint.manifest['task']}: write NAME=CHECKPOINT"
            )
    for release in export(named or {"inspect": default_checkpoint()}, out):
        difference = release["parity"]["largest_score_difference"]
        print(
            f"{release['model']}: release {release['release']}, within {difference:.1g} of PyTorch",
            file=sys.stderr,
        )
