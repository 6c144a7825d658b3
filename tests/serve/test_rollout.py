"""Releases that cannot be loaded, or that answer wrongly, on the real Triton."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from looktwice.cli import options
from looktwice.client import Client, Embedded, ModelError
from looktwice.core.store import ensembles, manifest
from looktwice.export import configs, deployment, releases, servers
from looktwice.serve import rollout, server


def cut_graph(decide):
    (decide.with_suffix(".classify") / "1" / "model.onnx").write_bytes(b"cut short")


def invalid_config(decide):
    config = ensembles.read_config(decide)
    config.max_batch_size = -1
    configs.write(decide, config)


def dies_when_called(decide):
    with (decide / "1" / "model.py").open("a") as code:
        code.write("import os\nTritonPythonModel.execute = lambda *_: os._exit(1)\n")


def dies_as_it_loads(decide):
    (decide / "1" / "model.py").write_text("import os\nos._exit(1)\n")


def unknown_setting(decide):
    """The release's own code takes it, and the supervisor's does not."""
    document = manifest.read(decide, "release")
    manifest.write(decide, "release", document | {"settings": document["settings"] | {"of_the_future": 1}})
    (decide / "1" / "model.py").write_text("class TritonPythonModel:\n    def execute(self, requests): pass\n")


def stale_engine(decide):
    graph = decide.with_suffix(".classify")
    (graph / "1" / "model.plan").write_bytes(b"for another TensorRT")
    config = ensembles.read_config(graph)
    configs.use_tensorrt(config)
    configs.write(graph, config)
    manifest.write(decide, "release", manifest.read(decide, "release") | {"engines": {"machine": "another GPU"}})


@contextmanager
def calling(url, image):
    """A line that never retries. Yields its answers, and raises any failure at the end."""
    answers, stop = [], threading.Event()

    def call(client):
        while not stop.wait(0.1):
            answers.append(client.classify(image))

    with Client(url, patience=0) as client, ThreadPoolExecutor() as pool:
        calls = pool.submit(call, client)
        try:
            yield answers
        finally:
            stop.set()
        calls.result()


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_bad_release_is_refused_with_no_url_and_disturbs_nothing(tiny, parts, publish, scale_weights, until):
    faults = [
        (cut_graph, r"cannot load classify\.\S+\.classify: .*damaged"),
        (invalid_config, "max_batch_size"),
        (stale_engine, "cannot load"),
        (lambda decide: (decide / "1" / "model.py").unlink(), "no 1/model.py"),
        (unknown_setting, "cannot be read"),
        (dies_as_it_loads, "cannot load"),
        (dies_when_called, "died or hung"),
        (lambda decide: scale_weights(decide, "classify", 1.05), "reference answers"),
        (lambda decide: scale_weights(decide, "classify", np.float32(1e38)), "NaN"),
    ]
    before, live = sorted(tiny.glob("models/*")), ensembles.current(tiny, "classify")
    with server.serve(tiny) as running, calling(running.url, parts / "nut" / "0.png") as answers:
        triton = running.process
        for fault, reason in faults:
            with pytest.raises(ModelError, match=f"nothing has changed.*{reason}"):
                publish(tiny, fault)
            assert sorted(tiny.glob("models/*")) == before
        assert {f"classify.{answer.release}" for answer in answers} == {live.stem}
        good = publish(tiny)
        until(lambda: answers[-1].release == good)
        assert running.process is triton
        assert running.log.read_text().count(f"loading: {live.stem}.classify:") == 1
    assert not list((tiny / servers.FOLDER).iterdir())


def test_a_start_falls_back_to_the_last_good_release(tiny, parts, publish, scale_weights, monkeypatch):
    monkeypatch.setattr(releases, "POLL_SECONDS", 0)
    first, good = ensembles.current(tiny, "classify"), publish(tiny)
    stale_engine(first)
    wrong = publish(tiny, lambda decide: scale_weights(decide, "classify", 1.05))
    said = []
    with server.serve(tiny, say=said.append) as running, Client(running.url) as client:
        assert client.classify(parts / "nut" / "0.png").release == good
        assert client.describe("classify")["release"] == good
    assert f"{wrong}: REFUSED" in said[0]
    assert f"serving release {good}, IN PLACE OF" in said[1]


def test_a_release_that_was_rolled_back_is_no_fallback(tiny, publish, monkeypatch):
    monkeypatch.setattr(releases, "POLL_SECONDS", 0)
    monkeypatch.setattr(releases, "new_id", lambda: "99990101-000000-abcd")
    first = ensembles.current(tiny, "classify")
    publish(tiny)
    releases.roll_back(tiny, "classify")
    assert list(rollout.choices(tiny, "classify", rollout.History())) == [first]


def test_stale_engines_give_way_to_the_same_release_on_onnx_runtime(tiny, parts):
    expected, said = Embedded(tiny).classify(parts / "nut" / "0.png"), []
    stale_engine(ensembles.current(tiny, "classify"))
    with server.serve(tiny, say=said.append) as running, Client(running.url) as client:
        answer = client.classify(parts / "nut" / "0.png")
        assert "engines" not in client.describe("classify")
    assert (answer.release, answer.score) == (expected.release, pytest.approx(expected.score, abs=1e-3))
    assert "WITHOUT THEIR ENGINES" in said[0]


def test_wrong_answers_mean_not_ready_and_the_other_models_start(released, tmp_path, scale_weights):
    """The fault is in the graph of the enrolled defects, which no request for the reference image reaches."""
    repository = shutil.copytree(released(1) / "repository", tmp_path / "repository")
    scale_weights(ensembles.current(repository, "inspect"), "enrolled", 1.5)
    with server.serve(repository) as running, Client(running.url) as client:
        assert client.models() == ["classify"]
        port = running.http_url.rpartition(":")[2]
        probe = [sys.executable, deployment.TEMPLATES / "probe.py", port, repository / "models"]
        assert "inspect is not being served" in subprocess.run(probe, capture_output=True, text=True).stderr
        assert "differs from its reference answers" in running.log.read_text()


def test_with_no_usable_release_the_start_fails_and_says_why(tiny):
    cut_graph(ensembles.current(tiny, "classify"))
    with pytest.raises(ModelError, match=r"no model .* can be served.*damaged"), server.serve(tiny):
        pass


def test_a_server_that_cannot_write_to_the_repository_is_asked_by_url(tiny, publish, scale_weights, monkeypatch, until):
    shutil.rmtree(tiny / servers.FOLDER)
    (tiny / servers.FOLDER).touch()  # Permissions would not stop root.
    monkeypatch.setattr(rollout, "DEADLINE", 0)
    old = ensembles.current(tiny, "classify")
    with server.serve(tiny, check_answers=False) as running, Client(running.url) as client:
        wait = options.waiting_for([running.url])
        with pytest.raises(ModelError, match="reference answers"):
            publish(tiny, lambda decide: scale_weights(decide, "classify", 1.05), wait=wait)
        assert ensembles.current(tiny, "classify") == old
        new = publish(tiny, wait=wait)
        until(lambda: client.describe("classify")["release"] == new)
        until(lambda: f"successfully unloaded '{old.name}'" in running.log.read_text())
        assert "must be given --url" in running.log.read_text()
