"""`evaluate`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from . import options


def evaluate(
    cases: Annotated[Path, typer.Argument(help="A CSV table of pairs, or a product's folder or COCO file.")],
    repository: options.Repository = None,
    url: options.Url = None,
    model: options.Model = None,
    good: Annotated[int, typer.Option(min=0, help="Pairs: send this many good images with each support.")] = 0,
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help="Replaces the model's own.")] = None,
    gate: options.Gate = None,
    parts: options.Parts = None,
    out: Annotated[Path | None, typer.Option(help="Write results.json here, and for pairs curve.png.")] = None,
    json: options.Json = False,
) -> None:
    """Measure catch, yield, PES and mIoU, with 95% intervals."""
    from ..train.evaluation import pairs, products, rates
    from ..train.parts import part_namer
    from ..train.product.layouts import read_product
    from ..train.progress import track
    from . import reports

    part_of, is_table = part_namer(parts), not cases.is_dir() and cases.suffix.lower() != ".json"
    table, samples = (pairs.read_pairs(cases), []) if is_table else ([], read_product(cases))
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with options.open_runner(repository, url, model, or_default=is_table) as runner:
        if is_table:
            answers = pairs.answer_pairs(partial(runner.inspect, gate=gate), table, part_of, good, threshold)
        else:
            answers = products.answer_product(
                partial(runner.inspect, threshold=threshold), cases.stem, samples, part_of
            )
        outcomes = list(track(answers, "Evaluating", len(table or samples)))
    rows = rates.summarise(outcomes)
    reports.print_rates(rows, json)
    if out:
        reports.write_results(out, outcomes, rows, rates.curve(outcomes) if is_table else [])
