"""Open-set accuracy on CIFAR10's first split: `client/classify.py` against a real Triton."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from looktwice.cli.server import serve

from . import common


def main() -> None:
    repository, test = common.repository(), common.data("classes") / "cifar10" / "test"
    with serve(repository) as server:
        command = [
            sys.executable,
            common.ROOT / "client" / "classify.py",
            test,
            "--url",
            server.url,
            "--json",
        ]
        answers = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    truth = np.array([Path(answer["image"]).parent.name for answer in answers])
    known = np.isin(truth, common.cifar_split()["known"])
    score, accepted, best = (
        np.array([answer[field] for answer in answers]) for field in ("score", "known", "best_class")
    )
    print(json.loads((common.cifar_checkpoint() / "manifest.json").read_bytes())["training"])
    print(f"{known.sum()} known and {(~known).sum()} unknown images")
    print(f"AUROC {100 * roc_auc_score(known, score):.2f}, closed-set accuracy {(best == truth)[known].mean():.1%}")
    print(f"accepted: {accepted[known].mean():.1%} of the known, {accepted[~known].mean():.1%} of the unknown")


if __name__ == "__main__":
    main()
