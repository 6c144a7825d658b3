"""The ensembles on the real Triton, called with plain tritonclient."""

import json
import urllib.request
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
    (step,) = [
        s
        for s in plain.get_inference_statistics().model_stats
        if s.name.startswith("classify.") and s.name.endswith("decide")
    ]
    assert max(batch.batch_size for batch in step.batch_stats) > 1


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
