"""Deadlines, vanished callers and full queues, on the real Triton.

hooks.py holds the work still and logs each graph call, so these tests count, and none depends on speed.
"""

import asyncio
import json
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from looktwice.client import AsyncClient, Box, Client, Embedded, Failure, ModelError, protocol
from looktwice.core import wire
from looktwice.core.store import ensembles
from looktwice.dataset.examples import make_request
from looktwice.dataset.synthetic.drawings import plate
from looktwice.export import configs
from looktwice.export.exporter import export
from looktwice.serve import server
from looktwice.train.checkpoint import Checkpoint

SMALL = plate(np.random.default_rng(3), None, (112, 112))[0]
OTHER = SMALL[:110]  # In the same lane, under another height.
TILED = plate(np.random.default_rng(4), None, (336, 336))[0]  # Four tiles.
LARGE = plate(np.random.default_rng(5), None, (720, 720))[0]  # In the next lane.
# Each frame is its own support. The mark's thickness sets the scale, and so the number of tiles.
MARKS = {len(SMALL): 20, len(OTHER): 20, len(TILED): 4, len(LARGE): 100}
QUEUE = 8  # Waiting requests a lane, in these tests.
WORKERS = 2
STUCK = 120  # Seconds after which a wait counts as endless.


def wait_until(condition):
    deadline = time.monotonic() + STUCK
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Line:
    """A served repository with hooks, and what has happened on it since `reset`."""

    def __init__(self, running, repository, control):
        self.running, self.url, self.repository, self.control = running, running.url, repository, control

    def reset(self):
        (self.control / "log").write_text("")
        wait_until(lambda: not self.waiting())
        self._before = self._metrics()

    def waiting(self):
        return sum(value for name, value in self._metrics().items() if name.startswith("looktwice_waiting"))

    def events(self):
        return Counter((self.control / "log").read_text().splitlines())

    def counted(self, prefix):
        added = self._metrics() - self._before
        return sum(value for name, value in added.items() if name.startswith(f"looktwice_{prefix}"))

    @contextmanager
    def holding(self, frame):
        hold = self.control / f"hold-{len(frame)}"
        hold.touch()
        try:
            yield
        finally:
            hold.unlink()
            for file in self.control.glob("pass-*"):
                file.unlink()

    def let_through(self, frame, call_number):
        (self.control / f"pass-{len(frame)}-{call_number}").touch()

    @contextmanager
    def busy(self, task):
        """With both workers of the smallest lane held."""
        with Client(self.url) as client, ThreadPoolExecutor(WORKERS) as pool, self.holding(OTHER):
            for number in range(1, WORKERS + 1):
                pool.submit(ask, client, task, OTHER)
                wait_until(lambda number=number: self.events()[f"start {len(OTHER)} x1"] == number)
            yield

    def _metrics(self):
        with urllib.request.urlopen(self.running.metrics_url) as response:
            lines = [line.rpartition(" ") for line in response.read().decode().splitlines() if line.startswith("look")]
        return Counter({name: float(value) for name, _, value in lines})


def support(frame, name="defect"):
    return [(frame, Box(5, 5, 100, MARKS[len(frame)]), name)]


def ask(client, task, frame):
    return client.inspect(frame, support(frame)) if task == "inspect" else client.classify(frame, model=task)


def inputs(task, frame, name="defect"):
    tensors = wire.write_image(frame)
    if task == "inspect":
        tensors |= wire.write_request(make_request(support(frame, name)))
    return protocol.to_inputs({name: values[None] for name, values in tensors.items()})


@pytest.fixture(scope="module")
def served(untrained_inspector, tiny_checkpoint, tiny_original, tmp_path_factory):
    """`discarding` is a classifier behind Triton's batcher, which discards cancelled visits as a newer Triton may."""
    control = tmp_path_factory.mktemp("control")
    repository = shutil.copytree(tiny_original, control / "repository")
    export({"inspect": untrained_inspector(), "discarding": Checkpoint.load(tiny_checkpoint)}, repository)
    for name in ensembles.names(repository):
        decide = ensembles.current(repository, name)
        with (decide / "1" / "model.py").open("a") as file:
            file.write(Path(__file__).with_name("hooks.py").read_text())
        config = ensembles.read_config(decide)
        config.parameters["max_waiting_requests"].string_value = str(QUEUE)
        config.parameters["max_waiting_megabytes"].string_value = "4"
        if name == "discarding":
            config.dynamic_batching.SetInParent()
        configs.write(decide, config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOOKTWICE_TEST_CONTROL", str(control))
        with server.serve(repository) as running:
            with Client(running.url) as client:
                for frame in (SMALL, OTHER, TILED, LARGE):
                    ask(client, "inspect", frame)
            yield Line(running, repository, control)


@pytest.fixture
def line(served):
    served.reset()
    return served


@pytest.mark.parametrize("task", ["classify", "inspect"])
def test_late_requests_are_dropped_unrun_and_never_counted_as_answers(line, task):
    with line.busy(task), Client(line.url, timeout=STUCK, patience=0) as client:
        ask(client, task, LARGE)  # Another lane: the model is known by now.
        line.reset()
        client.timeout = 0.2
        for _ in range(QUEUE + 2):
            with pytest.raises(ModelError, match="in time"):
                ask(client, task, SMALL)
        wait_until(lambda: line.counted("dropped_total") and not line.waiting())
        assert line.counted("answers_total") == line.counted("refused_total") == 0
    assert not line.events()[f"start {len(SMALL)} x1"]
    assert line.counted("answers_total") == WORKERS


@pytest.mark.parametrize("task", ["classify", "inspect", "discarding"])
def test_a_plain_caller_that_gives_up_while_it_waits_costs_no_work(line, task):
    with InferenceServerClient(line.url) as plain, line.busy(task):
        sent = [plain.async_infer(task, inputs(task, SMALL), lambda result, error: None) for _ in range(3)]
        wait_until(lambda: line.waiting() == 3)
        for each in sent:
            each.cancel()
        plain.is_server_live()  # On the same connection, so the server has seen the cancellations.
        time.sleep(0.1)  # A request that has only just come is not checked.
    wait_until(lambda: line.counted('dropped_total{model="' + task + '",reason="abandoned"') == 3)
    assert not [event for event in line.events() if event.startswith(f"start {len(SMALL)}")]
    assert line.counted("answers_total") == WORKERS


def test_an_answer_that_nobody_waits_for_is_not_counted(line):
    with InferenceServerClient(line.url) as plain, line.holding(SMALL):
        sent = plain.async_infer("classify", inputs("classify", SMALL), lambda result, error: None)
        wait_until(line.events)
        sent.cancel()
        plain.is_server_live()
    wait_until(lambda: line.counted("dropped_total") == 1)
    assert line.counted("answers_total") == line.counted("score_count") == 0


def test_a_deadline_over_http_stops_the_work_between_tiles(line):
    key = make_request(support(TILED)).key
    frame = {"name": "FRAME", "shape": [1, *TILED.shape], "datatype": "UINT8", "data": TILED.ravel().tolist()}
    examples = {"name": "SUPPORT_KEY", "shape": [1, 1], "datatype": "BYTES", "data": [key]}
    body = json.dumps({"inputs": [frame, examples], "parameters": {"timeout": 2_000_000}}).encode()
    with line.holding(TILED):
        line.let_through(TILED, 1)
        with pytest.raises(urllib.error.HTTPError) as caught:
            urllib.request.urlopen(f"{line.running.http_url}/v2/models/inspect/infer", body)
    assert (caught.value.code, "timeout expired" in caught.value.read().decode()) == (503, True)
    wait_until(lambda: line.events()[f"end {len(TILED)}"] == line.events()[f"start {len(TILED)} x1"])
    assert line.events()[f"encode {len(TILED)}"] <= 1
    assert line.counted('dropped_total{model="inspect",reason="late"') == 1


def test_a_killed_clients_work_stops_between_tiles(line, tmp_path):
    np.save(tmp_path / "frame.npy", TILED)
    code = "import sys, numpy; from looktwice.client import Box, Client; frame = numpy.load(sys.argv[2]); "
    code += f"Client(sys.argv[1]).inspect(frame, [(frame, {support(TILED)[0][1]})])"
    with line.holding(TILED):
        line.let_through(TILED, 1)
        with subprocess.Popen([sys.executable, "-c", code, line.url, tmp_path / "frame.npy"]) as process:
            wait_until(lambda: line.events()[f"encode {len(TILED)}"])
            process.kill()
        time.sleep(1.1)  # The first check on the caller is due after a second of work.
        line.let_through(TILED, 2)
        wait_until(lambda: line.counted("dropped_total") == 1)
    wait_until(lambda: line.events()[f"end {len(TILED)}"])
    assert line.events()[f"encode {len(TILED)}"] <= 2
    assert line.counted("answers_total") == 0


def test_new_supports_are_encoded_even_for_a_request_that_is_dropped(line):
    """Otherwise a timeout shorter than their encoding would fail every request for ever."""
    expired = pytest.raises(InferenceServerException, match="timeout expired")
    with InferenceServerClient(line.url) as plain, line.holding(SMALL), expired:
        plain.infer("inspect", inputs("inspect", SMALL, "new name"), timeout=2_000_000)
    wait_until(lambda: line.events()[f"end {len(SMALL)}"])
    with Client(line.url) as client:
        client.inspect(SMALL, support(SMALL, "new name"))
    assert line.counted('support_cache_total{model="inspect",result="hit"') == 1


@pytest.mark.parametrize("task", ["classify", "inspect"])
def test_large_frames_hold_up_no_small_one(line, task):
    with Client(line.url, timeout=STUCK) as client, ThreadPoolExecutor(2) as pool, line.holding(LARGE):
        for number in (1, 2):
            pool.submit(ask, client, task, LARGE)
            wait_until(lambda number=number: line.events()[f"start {len(LARGE)} x1"] == number)
        assert ask(client, task, SMALL).model == task
        assert not line.events()[f"end {len(LARGE)}"]
        client.close()
    wait_until(lambda: line.counted("dropped_total") == 2)


@pytest.mark.parametrize(("frame", "fit"), [(SMALL, QUEUE), (np.zeros((700, 700, 3), np.uint8), 2)])
def test_a_queue_is_bounded_by_count_and_by_bytes_and_the_client_waits_that_out(line, frame, fit):
    with InferenceServerClient(line.url) as plain, Client(line.url) as client, ThreadPoolExecutor(fit + 1) as pool:
        with line.busy("classify"):
            calls = [pool.submit(plain.infer, "classify", inputs("classify", frame)) for _ in range(fit)]
            wait_until(lambda: line.waiting() == fit)
            with pytest.raises(InferenceServerException, match="queue size") as caught:
                plain.infer("classify", inputs("classify", frame))
            assert (caught.value.status(), line.counted("refused_total")) == ("StatusCode.UNAVAILABLE", 1)
            patient = pool.submit(client.classify, frame)
            wait_until(lambda: line.counted("refused_total") > 1)
        scores = [call.result().as_numpy("SCORE").item() for call in calls]
        assert scores == pytest.approx([patient.result().score] * fit, abs=1e-3)
    if fit > WORKERS:  # Those that waited together went through the network together.
        assert any(event.startswith(f"start {len(frame)}") and not event.endswith("x1") for event in line.events())


def test_closing_a_stream_or_cancelling_a_task_waits_for_nothing_and_frees_the_server(line):
    async def cancel():
        async with AsyncClient(line.url) as client:
            task = asyncio.create_task(client.classify(SMALL))
            await asyncio.to_thread(wait_until, lambda: line.events()[f"start {len(SMALL)} x1"] == 2)
            task.cancel()
            await asyncio.wait([task])
            await client.models()

    def camera():
        yield b"junk"
        wait_until(lambda: line.counted("answers_total"))  # So that the two are not stacked.
        yield SMALL

    with Client(line.url) as client, line.holding(SMALL):
        answers = client.classify_many(camera())
        assert isinstance(next(answers), Failure)
        wait_until(lambda: line.events()[f"start {len(SMALL)} x1"])
        answers.close()
        asyncio.run(cancel())
        client.models()
    wait_until(lambda: line.counted("dropped_total") == 2)


def test_supports_travel_once_and_a_replica_that_lacks_them_recovers_unnoticed(line, monkeypatch):
    supports, sent = support(SMALL, "never sent"), []
    monkeypatch.setattr(protocol, "to_inputs", lambda t, real=protocol.to_inputs: sent.append(set(t)) or real(t))
    with Client(line.url) as client:
        client._delivery("inspect", make_request(supports).key).owed = 0  # As if another replica had been sent them.
        answers = [client.inspect(SMALL, supports) for _ in range(6)]
    assert answers == [Embedded(line.repository).inspect(SMALL, supports)] * 6
    # One miss; then the supports twice, since the next request might reach a second replica; then only their key.
    assert ["SUPPORT" in names for names in sent] == [False, True, True, False, False, False, False]


def test_a_server_that_objects_to_pings_still_answers(line, monkeypatch):
    monkeypatch.setattr(protocol, "PING_SECONDS", 0.2)
    with Client(line.url) as client, ThreadPoolExecutor(1) as pool:
        with line.holding(SMALL):
            answer = pool.submit(client.classify, SMALL)
            wait_until(lambda: line.events()[f"start {len(SMALL)} x1"] == 2)
        assert answer.result().model == "classify"
    wait_until(lambda: line.counted("dropped_total") == 1)


def test_inspection_goes_on_where_gpu_memory_cannot_be_shared(line):
    with Client(line.url) as client:
        expected = ask(client, "inspect", SMALL)
        (line.control / "try-gpu-memory").touch()
        assert [ask(client, "inspect", SMALL) for _ in range(2)] == [expected] * 2
    assert line.events()["asked for GPU memory"] == 1


def test_golden_samples_travel_once_too_and_their_findings_keep_their_names(line, monkeypatch):
    sent = []
    monkeypatch.setattr(protocol, "to_inputs", lambda t, real=protocol.to_inputs: sent.append(set(t)) or real(t))
    holed = SMALL.copy()
    holed[40:70, 40:70] = 20
    with Client(line.url) as client:
        first, second = (client.inspect(holed, good=[SMALL], threshold=0.0) for _ in range(2))
    assert first == second
    assert ["GOOD" in names for names in sent] == [True, False]
    found = [finding.defect for finding in first.findings if finding.found]
    assert found
    assert all(line.counted(f'defects_total{{defect="{name}"') == 2 for name in found)
