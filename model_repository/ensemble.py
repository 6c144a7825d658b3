"""The steps of a public ensemble.

Triton tells a running step nothing when its caller times out or dies: it only cancels the ensemble's next step. So the
ensemble visits the one decide model several times. The first visit brings the request, the last takes the answer, and
a ticket passes between them. By ending a visit, the decide model finds out whether the caller is still there.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from ..core.runtime.targets import find_target

TICKET = "TICKET"


def visits(release: Mapping[str, Any]) -> int:
    """One brings the request, one checks on the caller before the work starts, and one takes the answer.

    An inspection has more, to check after 1, 2, 4 ... seconds of work. Each costs time, and a GPU needs few.
    """
    if release["task"] == "classify":
        return 3
    return 4 if find_target(release["target"]).gpu else 12


def connect(ensemble: Any, decide: Any, release: Mapping[str, Any]) -> None:
    """Give an ensemble's `ModelConfig` the public tensors of the decide model's, and the steps that visit it."""
    ensemble.input.extend(tensor for tensor in decide.input if tensor.name != TICKET)
    ensemble.output.extend(tensor for tensor in decide.output if tensor.name != TICKET)
    for tensor in ensemble.input:
        tensor.allow_ragged_batch = False

    takes_tickets = any(tensor.name == TICKET for tensor in decide.input)
    count = visits(release) if takes_tickets else 1
    steps = [ensemble.ensemble_scheduling.step.add(model_name=decide.name, model_version=-1) for _ in range(count)]
    steps[0].input_map.update({tensor.name: tensor.name for tensor in ensemble.input})
    steps[-1].output_map.update({tensor.name: tensor.name for tensor in ensemble.output})
    for number, (earlier, later) in enumerate(pairwise(steps), 1):
        earlier.output_map[TICKET] = later.input_map[TICKET] = f"{TICKET}_{number}"
