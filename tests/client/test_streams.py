"""Streams and their async twins, on a quick classifier. Events order these tests, and no clock does."""

import asyncio
import inspect
import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import Queue

import numpy as np
import pytest
from PIL import Image

from looktwice import client as package
from looktwice.client import AsyncClient, Client, Embedded, Failure, InputError, ModelError
from looktwice.core.store import repository as store
from looktwice.serve import server

STUCK = 120  # Seconds after which a wait counts as endless.
FRAMES = [np.random.default_rng(seed).integers(0, 40 * seed, (32, 32), np.uint8) for seed in range(1, 7)]


class Awaited:
    """`AsyncClient.classify_many` as an ordinary generator."""

    def __init__(self, url):
        self.url = url

    def classify_many(self, images):
        with asyncio.Runner() as loop:
            client = AsyncClient(self.url, in_flight=4)
            answers = client.classify_many(images)

            async def take():
                return await anext(answers, None)

            try:
                while answer := loop.run(take()):
                    yield answer
            finally:
                loop.run(client.close())


@pytest.fixture(scope="module")
def url(tiny_original):
    with server.serve(tiny_original) as running:
        yield running.url


@pytest.fixture(params=["embedded", "client", "async"])
def streamer(request, url, tiny_original):
    return {"embedded": Embedded(tiny_original), "client": Client(url), "async": Awaited(url)}[request.param]


@pytest.fixture(scope="module")
def scores(tiny_original):
    alone = [Embedded(tiny_original).classify(frame).score for frame in FRAMES]
    assert np.diff(sorted(alone)).min() > 2e-3
    return pytest.approx(alone, abs=1e-3)


def test_an_answer_does_not_wait_for_the_next_frame(streamer, scores):
    camera, answered = Queue(), []
    answers = streamer.classify_many(iter(lambda: camera.get(timeout=STUCK), "end"))
    for frame in FRAMES:
        camera.put(Image.fromarray(frame))
        answered.append(next(answers).score)
    assert answered == scores
    answers.close()  # While the camera is silent.
    camera.put("end")


@pytest.mark.parametrize("form", ["array", "PIL image", "file"])
def test_frames_from_one_reused_buffer_get_their_own_answers(streamer, scores, form, tmp_path):
    def camera():
        buffer = np.zeros((32, 32), np.uint8)
        for frame in FRAMES:
            buffer[:] = frame
            if form == "file":
                Image.fromarray(buffer).save(tmp_path / "latest.png")
                yield tmp_path / "latest.png"
            else:
                yield buffer if form == "array" else Image.frombuffer("L", (32, 32), buffer, "raw", "L", 0, 1)
        buffer[:] = 0

    assert [answer.score for answer in streamer.classify_many(camera())] == scores


def test_an_awaited_call_copies_its_frame_at_once(url, scores):
    async def ask():
        async with AsyncClient(url) as client:
            buffer, calls = np.zeros((32, 32), np.uint8), []
            for frame in FRAMES:
                buffer[:] = frame
                calls.append(client.classify(buffer))
            return await asyncio.gather(*calls)

    assert [answer.score for answer in asyncio.run(ask())] == scores


def test_a_failing_camera_loses_no_earlier_answer(streamer):
    def camera():
        file = io.BytesIO()
        Image.fromarray(FRAMES[5]).save(file, "PNG")
        yield from (FRAMES[0], Image.open(io.BytesIO(file.getvalue()[:300])), FRAMES[1])
        raise OSError("unplugged")

    answers = []
    with pytest.raises(OSError, match="unplugged"):
        answers.extend(streamer.classify_many(camera()))
    assert [isinstance(answer, Failure) for answer in answers] == [False, True, False]


def test_a_stream_that_starts_before_the_server_recovers(tiny_original):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    with Client(f"127.0.0.1:{port}", patience=0) as client, ExitStack() as stack:
        answers = client.classify_many(FRAMES[0] for _ in range(10**9))
        assert "is down" in next(answers).error
        stack.enter_context(server.serve(tiny_original, port))
        pause = threading.Event()
        for _ in range(10 * STUCK):  # gRPC tries the port again within a second.
            if not isinstance(answer := next(answers), Failure):
                break
            pause.wait(0.1)
        assert answer.model == "classify"


def test_closing_the_client_ends_its_streams_with_an_error(url):
    with Client(url) as client:
        answers = client.classify_many(FRAMES[0] for _ in range(10**9))
        next(answers)
    with pytest.raises(ModelError, match="closed"):
        list(answers)
    with pytest.raises(ModelError, match="closed"):
        client.classify(FRAMES[0])


def test_closing_a_stream_stops_its_work_in_this_process(tiny_original):
    runner, entered, may_go, stopped = Embedded(tiny_original), threading.Event(), threading.Event(), Queue()
    classifier = runner._require("classify", "classify")

    def held(graph, inputs, run=classifier.run):
        entered.set()
        may_go.wait()
        with pytest.raises(ModelError, match="given up") as caught:
            run(graph, inputs)
        stopped.put(True)
        raise caught.value

    classifier.run = held
    answers = runner.classify_many([b"junk", FRAMES[0]])
    next(answers)
    entered.wait(STUCK)
    answers.close()
    may_go.set()
    assert stopped.get(timeout=STUCK)


def test_a_loaded_model_answers_while_another_loads(released, monkeypatch):
    loading, may_end = threading.Event(), threading.Event()

    def open_slowly(folder):
        loading.set()
        may_end.wait()
        raise ModelError("given up")

    runner = Embedded(released(2) / "repository")
    by_task = {runner.describe(name)["task"]: name for name in runner.models()}
    expected = runner.classify(FRAMES[0], model=by_task["classify"])
    monkeypatch.setattr(store, "open_release", open_slowly)
    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(runner.inspect, FRAMES[0], model=by_task["inspect"])
            assert loading.wait(STUCK)
            assert pool.submit(runner.classify, FRAMES[0], model=by_task["classify"]).result(STUCK) == expected
        finally:
            may_end.set()


@pytest.mark.parametrize("options", [{"in_flight": 0}, {"timeout": 0}, {"timeout": float("nan")}])
def test_a_senseless_number_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Client(**options)


@pytest.mark.parametrize("kind", [Client, AsyncClient, Embedded])
def test_help_explains_every_method_and_its_parameters(kind):
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        assert name.startswith("_") or inspect.getdoc(method), name
    for method in (kind.classify, kind.inspect):
        for parameter in list(inspect.signature(method).parameters)[1:]:
            assert f"{parameter}: " in inspect.getdoc(method)
    assert inspect.signature(kind.inspect_many).parameters.keys() - {"images"} == (
        inspect.signature(kind.inspect).parameters.keys() - {"image"}
    )
    assert all(getattr(package, name).__doc__ for name in package.__all__)
