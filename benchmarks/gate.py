"""Choose each gate's powers and threshold on `fit`. With --report, compare the shipped gates on `test`."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from looktwice.core.inspection.settings import INFORMED, Gate
from looktwice.evaluation.rates import Cases, Outcome, curve
from looktwice.train.matcher.default import GATES

from . import common

LEAST_YIELD = 0.9
POWERS = {
    "default": [(1.0, *rest) for rest in itertools.product((0.1, 0.25, 0.5, 1.0), (0.02, 0.05, 0.1, 0.25, 0.5))],
    "paper": [(1.0, 1.0, 1.0)],
    "off": [(1.0, 0.0, 0.0)],
}


def reported(outcomes: Sequence[Outcome], gate: Gate) -> np.ndarray:
    return gate.confidence(*np.array([outcome.factors for outcome in outcomes]).T) >= [
        gate.threshold_for(o.good) for o in outcomes
    ]


def choose(outcomes: Sequence[Outcome], candidates: Sequence[Sequence[float]]) -> Gate:
    """The best PES at a yield of LEAST_YIELD, averaged over nearby thresholds so as not to chase noise."""
    cases, scored = Cases(outcomes, resamples=0), []
    for powers in candidates:
        confidence = Gate(powers, 0, 0).confidence(*np.array([outcome.factors for outcome in outcomes]).T)
        levels = np.quantile(confidence, np.linspace(0, 1, 101)).round(3)
        rates = [cases.mean_rates(confidence >= level) for level in levels]
        smooth = np.convolve([rate["pes"][0] for rate in rates], np.ones(7) / 7, "same")
        scored += [
            (p, Gate(powers, float(t), float(t)))
            for p, t, r in zip(smooth, levels, rates, strict=True)
            if r["yield"][0] >= LEAST_YIELD
        ]
    return max(scored, key=lambda item: item[0])[1]


def describe(label: str, cases: Cases, verdicts: np.ndarray) -> np.ndarray:
    rates = cases.mean_rates(verdicts)
    each = " ".join(f"{p} {cases.rates(verdicts, cases.product == p)['pes'][0]:.3f}" for p in cases.products)
    means = ", ".join(f"{name} {rates[name][0]:.3f}" for name in ("catch", "yield", "miou"))
    print(f"{label}: PES {common.spread(rates['pes'])}, {means} | {each}")
    return rates["pes"]


def fit() -> None:
    outcomes, informed = common.pair_outcomes("fit"), common.pair_outcomes("fit", INFORMED)
    cases = Cases(outcomes)
    for name, candidates in POWERS.items():
        gate = choose(outcomes, candidates)
        gate = replace(gate, informed_threshold=choose([o for o in informed if o.good], [gate.powers]).threshold)
        describe(f"{name} {gate}", cases, reported(outcomes, gate))
        describe(f"  with {INFORMED} good images", Cases(informed), reported(informed, gate))
    alone = max(curve([replace(o, confidence=o.factors[0]) for o in outcomes]), key=lambda point: point["pes"])
    print(f"p_f alone with no floor on the yield: PES {alone['pes']:.3f}, yield {alone['yield']:.3f}")
    left_out = np.zeros(len(outcomes), bool)
    for product in cases.products:
        gate = choose([outcome for outcome in outcomes if outcome.product != product], POWERS["default"])
        left_out |= reported(outcomes, gate) & (cases.product == product)
    describe("default, each product under a gate chosen on the other four", cases, left_out)


def report() -> None:
    for good in (0, INFORMED):
        outcomes = common.pair_outcomes("test", good)
        cases = Cases(outcomes)
        pes = {name: describe(f"{good} good, {name}", cases, reported(outcomes, gate)) for name, gate in GATES.items()}
        print(f"default minus off, paired: {common.spread(pes['default'] - pes['off'])}")


if __name__ == "__main__":
    report() if "--report" in sys.argv else fit()
