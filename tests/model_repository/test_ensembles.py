"""The ensembles on the real Triton, called with plain tritonclient."""

import json
import subprocess
import sys
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException


@pytest.fixture
def plain(triton):
    with InferenceServerClient(triton.url) as client:
        yield client


def strings(name, *values, shape=None):
    array = np.array(values, object).reshape(shape or (1, len(values)))
    return InferInput(name, list(array.shape), "BYTES").set_data_from_numpy(array)


def test_a_bad_request_fails_alone_and_batching_changes_no_answer(plain, demo):
    files = [path.read_bytes() for path in sorted((demo / "new-parts").iterdir())]

    def score(data):
        try:
            return plain.infer("classify", [strings("IMAGE", data)]).as_numpy("SCORE").item()
        except InferenceServerException as error:
            return error

    alone = [score(data) for data in files]
    with ThreadPoolExecutor(14) as pool:
        together = list(pool.map(score, [*files, files[0][:200], *files, b"junk"]))
    assert together[:6] + together[7:13] == pytest.approx(alone * 2, abs=1e-3)
    for error, cause in ((together[6], "damaged"), (together[13], "not a JPEG")):
        assert error.status() == "StatusCode.INVALID_ARGUMENT"
        assert cause in error.message()


@pytest.mark.parametrize(
    ("model", "inputs", "cause"),
    [
        ("classify", [strings("IMAGE", b"a", b"b", shape=(2, 1))], "one image a request"),
        ("inspect", [strings("SUPPORT", b"a")], "exactly one of"),
        ("inspect", [strings("IMAGE", b"a")], "no enrolled defects"),
        ("inspect", [strings("IMAGE", b"a"), strings("SUPPORT", b"a")], "needs one mask"),
        ("plates", [strings("IMAGE", b"a"), strings("LOOK_FOR", b"\xff")], "not UTF-8"),
    ],
)
def test_a_wrong_request_is_an_invalid_argument(plain, model, inputs, cause):
    with pytest.raises(InferenceServerException, match=cause) as caught:
        plain.infer(model, inputs)
    assert caught.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert "Traceback" not in caught.value.message()


def test_plain_http(triton, demo):
    image = (demo / "new-parts" / "gear.png").read_bytes()
    body = len(image).to_bytes(4, "little") + image
    tensor = {"name": "IMAGE", "shape": [1, 1], "datatype": "BYTES", "parameters": {"binary_data_size": len(body)}}
    header = json.dumps({"inputs": [tensor]}).encode()
    request = urllib.request.Request(
        f"{triton.http_url}/v2/models/classify/infer", header + body, {"Inference-Header-Content-Length": len(header)}
    )
    with urllib.request.urlopen(request) as response:
        outputs = {output["name"]: output["data"] for output in json.load(response)["outputs"]}
    assert outputs["BEST_CLASS"] == ["gear"]


def test_metrics_count_what_an_operator_watches(triton, client, demo, repository, scratch):
    def read():
        with urllib.request.urlopen(triton.metrics_url) as response:
            lines = [line.rpartition(" ") for line in response.read().decode().splitlines() if line.startswith("look")]
        return Counter({name.removeprefix("looktwice_"): float(value) for name, _, value in lines})

    before = read()
    list(client.classify_many([demo / "new-parts" / "gear.png", demo / "new-parts" / "spring.png", b"junk"]))
    for _ in range(3):
        client.inspect(scratch[0], [(*scratch, "any name")])
    port = triton.http_url.rpartition(":")[2]
    subprocess.run([sys.executable, repository / "deploy" / "probe.py", port, repository / "models"], check=True)
    added = read() - before
    for verdict in ("known", "unknown", "error"):
        assert added[f'answers_total{{model="classify",verdict="{verdict}"}}'] == 1
    assert added['score_count{model="classify"}'] == added['passes_total{model="classify",which="first"}'] == 2
    assert added['answers_total{model="inspect",verdict="fail"}'] == added['confidence_count{model="inspect"}'] == 3
    assert added['defects_total{defect="support",model="inspect",segmenter="general"}'] == 3
    assert added['passes_total{model="inspect",which="second"}'] == 3
    assert added['support_cache_total{model="inspect",result="miss"}'] == 1
    assert added['support_cache_total{model="inspect",result="hit"}'] == 2


def test_models_cannot_be_unloaded_from_afar(plain):
    with pytest.raises(InferenceServerException, match="not allowed"):
        plain.unload_model("classify")
