"""The share of known magnetic tiles that a classifier accepts, of 95% asked. Each was photographed several times."""

from looktwice.train.classifier.config import ClassifierConfig

from .common import PARTS, data
from .splits import Classes, Split, sample
from .trials import row, trial

DEFECTS = ("blowhole", "break", "crack", "fray", "uneven")
GROUPINGS = {"found": None, "named with --parts": PARTS, "each picture alone": ".+"}


def tiles(side: str, classes: list[str]) -> Classes:
    return {name: sample(data("defects") / side / "magnetic_tile" / "images" / name) for name in classes}


def main() -> None:
    """Trained on `fit` without prompts, and scored on `test`. What is left out serves as the unknown."""
    row("parts", *(f"without {name}" for name in DEFECTS), "mean", "all five")
    for grouping, pattern in GROUPINGS.items():
        accepted = []
        for left_out in (*DEFECTS, "good"):
            known = [name for name in DEFECTS if name != left_out]
            split = Split(tiles("fit", known), tiles("test", known), tiles("test", [left_out]), pattern)
            accepted.append(trial(split, ClassifierConfig(share=0)).metrics()["accepted"])
        *each, all_five = accepted
        row(grouping, *each, sum(each) / len(each), all_five)


if __name__ == "__main__":
    main()
