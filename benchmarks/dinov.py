"""Train the small DINOv on `fit` with three defect types withheld, and score it and the cascade on the test pairs."""

import json
from dataclasses import replace

import numpy as np

from looktwice.client import Embedded
from looktwice.core.inspection.settings import InspectorSettings
from looktwice.core.results import TRAINED
from looktwice.dataset.parts import part_namer
from looktwice.evaluation.pairs import answer_pairs, read_pairs
from looktwice.evaluation.rates import Cases, Outcome
from looktwice.evaluation.reports import write_results

from . import common
from .gate import reported
from .trials import row

WITHHELD = ("crack", "patches", "contamination")
CHECKPOINT = common.WORK / "dinov"


def trained_outcomes() -> list[Outcome]:
    """From its exported graphs, computed once."""
    repository, file = common.WORK / "dinov-repository", common.WORK / "pairs-test-trained" / "results.json"
    if not CHECKPOINT.exists():
        products = sorted(path for path in (common.data("defects") / "fit").iterdir() if path.is_dir())
        options = ["--steps", 3855, "--parts", common.PARTS, *(f"--without={name}" for name in WITHHELD)]
        common.looktwice("train", "segmenter", *products, "--out", CHECKPOINT, *options)
    if not repository.exists():
        common.looktwice("export", CHECKPOINT, "--out", repository)
    if not file.exists():
        pairs, part_of = read_pairs(common.data("defects") / "test" / "pairs.csv"), part_namer(common.PARTS)
        outcomes = list(answer_pairs(Embedded(repository).inspect, pairs, part_of, segmenter=TRAINED))
        file.parent.mkdir(exist_ok=True)
        write_results(file.parent, outcomes, [], [])
    return common.read_outcomes(file.parent)


def main() -> None:
    trained, general = trained_outcomes(), common.pair_outcomes("test")
    document = json.loads((CHECKPOINT / "manifest.json").read_bytes())
    settings = InspectorSettings.from_json(document["settings"])
    print({name: value for name, value in document["training"].items() if name != "classes"}, settings)

    def judged(outcomes: list[Outcome], segmenter: str, gate: str) -> list[Outcome]:
        verdicts = reported(outcomes, settings.cascade[segmenter][gate])
        return [replace(o, confidence=float(found), threshold=0.5) for o, found in zip(outcomes, verdicts, strict=True)]

    def cascade(gate: str) -> list[Outcome]:
        both = zip(judged(trained, TRAINED, gate), judged(general, "general", gate), strict=True)
        return [first if first.reported else second for first, second in both]

    variants = {
        "trained, p_f alone": judged(trained, TRAINED, "off"),
        "trained, default gate": judged(trained, TRAINED, "default"),
        "trained, the paper's gate at 0.18": judged(trained, TRAINED, "paper"),
        "general alone": judged(general, "general", "default"),
        "cascade": cascade("default"),
        "cascade at the paper's 0.18 and 0.015": cascade("paper"),
    }
    row("segmenter", *(f"{group}: PES | catch | yield" for group in ("seen types", "unseen types")))
    pes = {}
    for name, outcomes in variants.items():
        cells = []
        for unseen in (False, True):
            cases = Cases([outcome for outcome in outcomes if (outcome.defect in WITHHELD) == unseen])
            rates = cases.mean_rates(cases.reported)
            pes[name, unseen] = rates["pes"]
            cells += [common.spread(rates["pes"]), *(f"{rates[rate][0]:.3f}" for rate in ("catch", "yield"))]
        row(name, *cells)
    for unseen in (False, True):
        print("cascade minus general, paired:", common.spread(pes["cascade", unseen] - pes["general alone", unseen]))
    print(f"{np.isin([outcome.defect for outcome in trained], WITHHELD).sum()} of {len(trained)} pairs are unseen")


if __name__ == "__main__":
    main()
