"""How soon the server recovers from more frames than it can answer. Run it on an idle machine."""

import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from looktwice.client import Client, ModelError
from looktwice.dataset.synthetic import drawings
from looktwice.serve import server

from . import common

FRAMES = 60
CYCLE = 0.2  # Seconds between frames, and each one's timeout.
RUNS = 3


def counted(running: server.Server, *words: str) -> int:
    """The sum of looktwice's metrics whose lines hold all of `words`."""
    with urllib.request.urlopen(running.metrics_url) as response:
        lines = [line for line in response.read().decode().splitlines() if line.startswith("looktwice")]
    return sum(int(line.split()[-1]) for line in lines if all(word in line for word in words))


def overload() -> None:
    rng = np.random.default_rng(0)
    supports = [drawings.plate(rng, "scratch", (512, 512))]
    frame = drawings.plate(rng, None, (512, 512))[0]
    large = drawings.plate(rng, None, (2048, 2448))[0]
    large_supports = [(large, np.pad(np.ones((8, 200), bool), ((1000, 1040), (1000, 1248))))]

    with server.serve(common.repository()) as running, Client(running.url) as patient:

        def seconds() -> float:
            started = time.perf_counter()
            patient.inspect(frame, supports)
            return time.perf_counter() - started

        seconds()  # This one encodes the support.
        usual = statistics.median(seconds() for _ in range(5))
        print(f"a request usually takes {usual:.2f} s")

        for _ in range(RUNS):
            answers_before, drops_before = counted(running, "answers_total"), counted(running, "dropped_total")
            answered = 0
            with Client(running.url, timeout=CYCLE, patience=0) as hurried:
                started = time.perf_counter()
                for index in range(FRAMES):
                    time.sleep(max(0, started + index * CYCLE - time.perf_counter()))
                    with suppress(ModelError):
                        hurried.inspect(frame, supports)
                        answered += 1
                following = seconds()
            answers = counted(running, "answers_total") - answers_before - 1
            drops = counted(running, "dropped_total") - drops_before
            print(
                f"{FRAMES} frames at {CYCLE} s: {answered} answered, {answers} counted as answers, {drops} as dropped; "
                f"the next took {following:.2f} s, {following / usual:.1f} times the usual"
            )

        with ThreadPoolExecutor(2) as pool, Client(running.url) as other:
            for _ in range(2):
                pool.submit(other.inspect, large, large_supports)
            time.sleep(2)
            beside = statistics.median(seconds() for _ in range(3))
        print(f"beside two 5-megapixel frames it takes {beside:.2f} s, {beside / usual:.1f} times the usual")


if __name__ == "__main__":
    overload()
