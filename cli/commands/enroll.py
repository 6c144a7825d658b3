"""`enroll`."""

from pathlib import Path
from typing import Annotated

import typer

from .. import dataset_options, options


def enroll(
    product: Annotated[Path, typer.Argument(help="A product's folder or label file, with masks, boxes or neither.")],
    out: options.Checkpoint,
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
    split: dataset_options.Split = None,
    reviewed: dataset_options.Reviewed = False,
    unlabelled: dataset_options.Unlabelled = None,
    seed: options.Seed = 0,
) -> None:
    """Turn a product's good and defective images into named defects with a calibrated yield."""
    from ...core.imaging import folders
    from ...core.store import manifest
    from .. import enrolment_report, line_controls

    manifest.check_replaceable(out, "checkpoint")
    dataset = dataset_options.read(product, split, reviewed, unlabelled)
    others = folders.expand(compare or [])

    # PyTorch takes seconds to import, so a dataset is described, or refused, first.
    from ...train.checkpoint import Checkpoint
    from ...train.enroll.changes import changed_verdicts
    from ...train.enroll.enrolment import Enrolment, EnrolmentConfig

    previous = None if manifest.is_vacant(out) else Checkpoint.load(out)
    config = EnrolmentConfig(
        yield_=yield_,
        parts=parts,
        controls=line_controls.controls(ignore or [], min_area),
        overrides=line_controls.overrides(threshold or []),
        seed=seed,
    )
    enrolment = Enrolment(dataset.samples, config, segmenter, options.cache_home())
    checkpoint = enrolment.run()
    saved = list(dict.fromkeys([*(sample.path for sample in enrolment.product.samples), *others]))
    changes = previous and changed_verdicts(previous, checkpoint, saved, options.cache_home())
    checkpoint.save(out)
    enrolment_report.report(out, checkpoint.manifest, changes)
