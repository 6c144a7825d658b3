"""Dead, paused and stuck processes, on the real Triton."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from looktwice.client import Client, Embedded, ModelError
from looktwice.core.store import ensembles
from looktwice.serve import checks, server, supervisor, triton


def step(running, name):
    children = psutil.Process(running.process.pid).children()
    return next(child for child in children if any(word.endswith(f".{name}_0_0") for word in child.cmdline()))


def pause(process):
    process.suspend()
    time.sleep(3)
    with suppress(psutil.NoSuchProcess):
        process.resume()


def test_a_paused_or_dead_process_loses_no_answer_and_is_named(tiny, parts, until, monkeypatch):
    monkeypatch.setattr(supervisor, "LONGEST_PAUSE", 2)
    paths, said, done = sorted(parts.glob("*/*")), [], threading.Event()
    expected = {answer: Embedded(tiny).classify(answer).score for answer in paths[:8]}
    answers = []

    def line(client):
        while not done.wait(0.02):
            answers.extend((path, client.classify(path).score) for path in expected)

    faults = [
        (lambda: step(running, "classify"), pause, "was paused"),
        (lambda: step(running, "decide"), psutil.Process.kill, "died"),
        (lambda: psutil.Process(running.process.pid), psutil.Process.kill, "was ended by SIGKILL"),
    ]
    with server.serve(tiny, say=said.append) as running, ThreadPoolExecutor() as pool:
        with Client(running.url, patience=600) as client:
            lines = [pool.submit(line, client) for _ in range(2)]
            try:
                for find, harm, words in faults:
                    answers.clear()
                    until(lambda: answers or any(each.done() for each in lines))
                    victim, count = find(), len(said)
                    harm(victim)
                    until(lambda count=count: any("serving release" in each for each in said[count:]))
                    assert f"(process {victim.pid}) {words}" in said[count]
                    assert all(score == pytest.approx(expected[path], abs=1e-3) for path, score in answers)
            finally:
                done.set()
            for each in lines:
                each.result()
        assert running.log.read_text().count("Started GRPCInferenceService") == 4
    assert f"the step {ensembles.current(tiny, 'classify').stem}.classify (" in said[0]
    assert [each for each in said if "again" in each] == [f"Starting Triton again in {n} s" for n in (1, 2, 2)]


@pytest.mark.parametrize("fault", ["frozen", "wrong"])
def test_a_step_that_freezes_or_goes_wrong_while_it_runs_is_noticed(tiny, parts, tmp_path, until, monkeypatch, fault):
    trigger, said = tmp_path / "trigger", []
    harm = {"frozen": "threading.Event().wait()", "wrong": "tensors['SCORE'] += 1"}[fault]
    with (ensembles.current(tiny, "classify") / "1" / "model.py").open("a") as code:
        code.write(
            "import threading\n"
            "from looktwice.core import wire\n"
            "healthy = wire.write_classification\n"
            "def faulty(answer):\n"
            "    tensors = healthy(answer)\n"
            f"    if Path({str(trigger)!r}).exists(): {harm}\n"
            "    return tensors\n"
            "wire.write_classification = faulty\n"
        )
    with server.serve(tiny, say=said.append) as running, Client(running.url, patience=600) as client:
        before = client.classify(parts / "nut" / "0.png")
        with monkeypatch.context() as hurried:
            trigger.touch()
            hurried.setattr(checks, "IDLE_SECONDS", 0)
            hurried.setattr(checks, "STUCK_SECONDS", 2 if fault == "frozen" else 600)
            until(lambda: said)
            trigger.unlink()
        assert {"frozen": "is stuck", "wrong": "differs from its reference"}[fault] in said[0]
        assert client.classify(parts / "nut" / "0.png") == before


def test_a_release_that_crashes_triton_as_it_loads_does_not_stop_the_start(tiny, parts, publish):
    def crash(decide):
        with (decide / "1" / "model.py").open("a") as code:
            code.write("import os\nos.kill(os.getppid(), 9)\n")

    good = Embedded(tiny).describe("classify")["release"]
    publish(tiny, crash)
    with server.serve(tiny) as running, Client(running.url) as client:
        assert client.classify(parts / "nut" / "0.png").release == good


def test_a_triton_that_cannot_start_is_given_up_on(tiny, monkeypatch):
    monkeypatch.setattr(supervisor, "LONGEST_PAUSE", 0)
    monkeypatch.setattr(supervisor, "FIRST_PAUSE", 0)
    with server.serve(tiny) as running:
        monkeypatch.setattr(triton, "FLAGS", ["--no-such-flag"])
        running.process.kill()
        with pytest.raises(ModelError, match="failed to start 8 times"):
            running.watch()
    with pytest.raises(ModelError, match="Triton did not start"), server.serve(tiny):
        pass
