"""Restarts, lost replicas, overload and TLS, on the real Triton."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import onnx
import pytest
from tritonclient.grpc import InferenceServerClient

from looktwice.client import Client, Embedded, InputError, ModelError, Tls
from looktwice.core.store import ensembles
from looktwice.serve import server


@pytest.fixture
def folder(parts, tiny):
    """Many paths, and the score that each gets alone."""
    runner = Embedded(tiny)
    paths = sorted(parts.glob("*/*"))
    return paths * 5, pytest.approx([runner.classify(path).score for path in paths] * 5, abs=1e-3)


@pytest.mark.parametrize("killed", [True, False])
def test_a_restart_in_mid_folder_loses_and_repeats_no_answer(tiny, folder, killed):
    with ExitStack() as first, ExitStack() as second, ThreadPoolExecutor() as pool:
        running = first.enter_context(server.serve(tiny))

        def restart():
            first.close()
            second.enter_context(server.serve(tiny, int(running.url.rpartition(":")[2])))

        scores = []
        for answer in second.enter_context(Client(running.url)).classify_many(folder[0]):
            scores.append(answer.score)
            if len(scores) == 50:
                running.process.kill() if killed else running.process.terminate()
                restarted = pool.submit(restart)
        restarted.result()
        second.close()  # Triton stops with the thread that started it.
    assert scores == folder[1]


@pytest.mark.parametrize("lost", [0, 1])
def test_two_replicas_share_the_work_and_survive_the_loss_of_either(tiny, folder, lost):
    with server.serve(tiny) as one, server.serve(tiny) as two, Client(f"ipv4:{one.url},{two.url}") as client:
        scores = []
        for answer in client.classify_many(folder[0]):
            scores.append(answer.score)
            if len(scores) == 100:
                for replica in (one, two):
                    with InferenceServerClient(replica.url) as plain:
                        assert plain.get_inference_statistics("classify").model_stats[0].inference_count > 20
                (one, two)[lost].process.kill()
    assert scores == folder[1]


def test_nan_from_a_graph_is_an_error(tiny, parts):
    file = ensembles.current(tiny, "classify").with_suffix(".classify") / "1" / "model.onnx"
    model = onnx.load(file)
    (bias,) = [tensor for tensor in model.graph.initializer if tensor.name == "head.bias"]
    bias.raw_data = np.full(4, np.nan, np.float32).tobytes()
    onnx.save(model, file)
    with server.serve(tiny, check_answers=False) as running, pytest.raises(ModelError, match="NaN"):
        Client(running.url).classify(parts / "nut" / "0.png")


@pytest.fixture
def certificate(tmp_path):
    def make(name):
        files = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*command.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
        return files

    return make


def test_mutual_tls_lets_in_only_a_known_client(tiny, parts, certificate, looktwice):
    own, known, stranger, image = *map(certificate, ("server", "client", "stranger")), parts / "nut" / "0.png"
    with server.serve(tiny, tls=Tls(known[0], *own)) as running:
        assert Client(running.url, tls=Tls(own[0], *known)).classify(image).model == "classify"
        variables = {
            f"LOOKTWICE_TLS_{k}": str(v) for k, v in zip(("CA", "CERTIFICATE", "KEY"), (own[0], *known), strict=True)
        }
        looktwice("classify", image, "--url", running.url, **variables)
        for tls in (None, Tls(own[0]), Tls(own[0], *stranger), Tls(stranger[0], *known)):
            with pytest.raises(ModelError, match="TLS settings"):
                Client(running.url, tls=tls, patience=0).classify(image)
    with pytest.raises(InputError, match="needs both"):
        Client(running.url, tls=Tls(own[0], known[0]))


def test_headers_get_through_a_gateway(triton, demo, monkeypatch):
    class Gateway(grpc.GenericRpcHandler):
        def service(self, call):
            def forward(request, context):
                if ("authorization", "Bearer 1") not in call.invocation_metadata:
                    context.abort(grpc.StatusCode.UNAUTHENTICATED, "no token")
                return channel.unary_unary(call.method)(request)

            return grpc.unary_unary_rpc_method_handler(forward)

    gateway, image = grpc.server(ThreadPoolExecutor(2), [Gateway()]), demo / "new-parts" / "nut.png"
    url = f"127.0.0.1:{gateway.add_insecure_port('127.0.0.1:0')}"
    with grpc.insecure_channel(triton.url) as channel:
        gateway.start()
        try:
            assert Client(url, headers={"Authorization": "Bearer 1"}).classify(image).label == "nut"
            with pytest.raises(ModelError, match="no token"):
                Client(url).classify(image)
            monkeypatch.setenv("LOOKTWICE_HEADERS", "X-Line: 4\nAuthorization: Bearer 1")
            assert Client(url).classify(image).label == "nut"
        finally:
            gateway.stop(0)
