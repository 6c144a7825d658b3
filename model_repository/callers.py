"""Follow one request's caller, from its arrival until it is answered or has gone. `ensemble.py` explains visits."""

import math
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton_python_backend_utils as triton  # pyright: ignore[reportMissingImports]

from ..core.errors import DroppedError, InputError, LooktwiceError, UnavailableError, UnknownExamplesError
from ..core.wire import Tensors
from .ensemble import TICKET

# By name, since Triton fills in its module only after a model has been imported.
CODES = {InputError: "INVALID_ARG", UnknownExamplesError: "NOT_FOUND", UnavailableError: "UNAVAILABLE"}

FRESH_SECONDS = 0.05  # A request that starts this soon after it arrived needs no check on its caller.
FIRST_CHECK_SECONDS = 1.0
TICK_SECONDS = 0.1
# Triton may discard a cancelled visit without showing it to the model. Its ticket then stays away.
# The wait is counted in ticks and not read from the clock, so that a pause of this process loses no request.
LOST_TICKS = 50


@dataclass(frozen=True)
class Answer:
    """`count` puts the answer into the metrics. It is called only if the caller is still there to take it."""

    tensors: Tensors
    count: Callable[[], None]


Outcome = Answer | LooktwiceError


class Caller:
    """Holds the current visit open until there is a reason to end it. Any thread may call its methods.

    `record` is called once, with what became of the request.
    """

    def __init__(self, request: Any, visits: int, record: Callable[[Outcome], None]) -> None:
        self.ticket = secrets.randbits(63)
        self.closed = False
        self.ticks_away = 0
        self._record = record
        self._lock = threading.RLock()
        self._outcome: Outcome | None = None
        self._arrived = time.monotonic()
        # Triton's `timeout` parameter is a duration in microseconds, so the caller's clock plays no part.
        self._deadline = self._arrived + request.timeout() / 1e6 if request.timeout() else math.inf
        self._checked = False
        self._spare_visits = visits - 2  # The first and the last are spoken for.
        self._started: float | None = None
        self._next_check = FIRST_CHECK_SECONDS
        self._hold(request)

    @property
    def away(self) -> bool:
        """Whether a visit has ended, and the next has not come."""
        return self._sender is None

    @property
    def settled(self) -> bool:
        """Whether the outcome is known, so that more work would be wasted."""
        return self._outcome is not None

    @property
    def in_doubt(self) -> bool:
        """Whether the request has waited for long enough that its caller may have gone."""
        return not self._checked and time.monotonic() - self._arrived > FRESH_SECONDS

    def check(self) -> None:
        """End this visit, if one can be spared. The next one tells whether the caller is still there."""
        with self._lock:
            self._checked = True
            if self._spare_visits > 0 and not (self.away or self.closed or self._is_last):
                self._spare_visits -= 1
                self._send_ticket()

    def receive(self, request: Any) -> None:
        """Take the ensemble's next visit."""
        with self._lock:
            if self.closed:
                respond(request.get_response_sender(), error=lost_ticket())
                return
            if request.is_cancelled():  # Before `_hold`, after which a lane may start the work.
                self._outcome = self._dropped()
            self._hold(request)
            self._advance()

    def wants_work(self) -> bool:
        """To be asked before each piece of work. It checks on the caller after 1, 2, 4 ... seconds of that."""
        now = time.monotonic()
        self._started = self._started or now
        if now > self._deadline:
            self.settle(self._dropped())
        elif now - self._started > self._next_check:
            self._next_check = 2 * (now - self._started)
            self.check()
        return not self.settled

    def settle(self, outcome: Outcome) -> None:
        """Deliver the outcome, unless there is one already."""
        with self._lock:
            self._outcome = self._outcome or outcome
            self._advance()

    def tick(self) -> None:
        """To be called every `TICK_SECONDS`."""
        with self._lock:
            self.ticks_away += self.away
            if self.ticks_away > LOST_TICKS:
                self.give_up()
            elif time.monotonic() > self._deadline:
                self.settle(self._dropped())

    def give_up(self) -> None:
        """Stop waiting for the next visit. If it comes after all, the caller is told to send the request again."""
        with self._lock:
            if self.away and not self.closed:
                self._outcome = self._dropped()
                self.closed = True
                self._record(self._outcome)

    def _hold(self, request: Any) -> None:
        self._sender: Any = request.get_response_sender()
        self._is_last = list(request.requested_output_names()) != [TICKET]  # So is a call that no ensemble made.
        self.ticks_away = 0

    def _advance(self) -> None:
        """With an outcome, end each visit as it comes. An answer needs the last, and an error can end any."""
        outcome = self._outcome
        if outcome is None or self.away or self.closed:
            return
        if isinstance(outcome, Answer) and time.monotonic() > self._deadline:
            outcome = self._dropped()
        if isinstance(outcome, Answer) and not self._is_last:
            self._send_ticket()
            return
        self.closed = True
        self._record(outcome)
        if isinstance(outcome, Answer):
            self._send({**outcome.tensors, TICKET: np.array([self.ticket])})
        else:
            self._send(error=outcome)

    def _dropped(self) -> DroppedError:
        return DroppedError(late=time.monotonic() > self._deadline)

    def _send_ticket(self) -> None:
        self._send({TICKET: np.array([self.ticket])})

    def _send(self, tensors: Tensors | None = None, error: LooktwiceError | None = None) -> None:
        sender, self._sender = self._sender, None
        respond(sender, tensors, error)


def lost_ticket() -> UnavailableError:
    return UnavailableError("the server was too busy to keep track of this request: send it again")


def respond(sender: Any, tensors: Tensors | None = None, error: LooktwiceError | None = None) -> None:
    """End a visit, with tensors or with an error."""
    if error:
        code = next((name for kind, name in CODES.items() if isinstance(error, kind)), "INTERNAL")
        response = triton.InferenceResponse(error=triton.TritonError(str(error), getattr(triton.TritonError, code)))
    else:
        outputs = [triton.Tensor(name, values[None]) for name, values in (tensors or {}).items()]
        response = triton.InferenceResponse(outputs)
    sender.send(response, flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
