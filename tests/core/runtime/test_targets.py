import pytest

from looktwice.client import Embedded
from looktwice.core.errors import InputError, LooktwiceError
from looktwice.core.runtime import cuda_runner
from looktwice.core.runtime.onnx_runner import OnnxRunner
from looktwice.core.runtime.runners import RUNNERS
from looktwice.core.runtime.targets import TARGETS, Target
from looktwice.core.store import ensembles, manifest
from looktwice.core.store.repository import summary, summary_here

without_cuda = pytest.mark.skipif(not cuda_runner.CudaRunner.problem(), reason="CUDA works here")


def retarget(repository, target):
    decide = ensembles.current(repository, "classify")
    release = manifest.read(decide, "release") | {"target": target}
    manifest.write(decide, "release", release)
    return release


def test_a_new_target_is_one_row_and_one_runner(called, tiny_checkpoint, parts, tmp_path, monkeypatch):
    calls = []

    class NpuRunner(OnnxRunner):
        def __call__(self, graph, inputs):
            calls.append(graph)
            return super().__call__(graph, inputs)

    row = Target(device="npu", precisions=("fp32",), checked_precision="fp32", backend="onnxruntime", batch=4)
    monkeypatch.setitem(TARGETS, "edge", row)
    monkeypatch.setitem(RUNNERS, "npu", NpuRunner)
    called("export", tiny_checkpoint, "--out", tmp_path / "edge", "--target", "edge")
    assert not calls  # Export needs no such device.
    with Embedded(tmp_path / "edge") as embedded:
        embedded.classify(parts / "nut" / "0.png")
        assert embedded.describe("classify")["device"] == "npu"
    assert set(calls) == {"classify"}


def test_an_unknown_target_is_refused_with_the_known_ones(called, tmp_path):
    with pytest.raises(InputError, match="no target 'tpu': the targets are cpu, cuda, tensorrt"):
        called("export", "--out", tmp_path / "out", "--target", "tpu")


@without_cuda
@pytest.mark.parametrize("target", ["cuda", "tensorrt"])
def test_a_gpu_release_runs_on_the_cpu_only_when_asked_to(tiny, parts, target, monkeypatch):
    release = retarget(tiny, target)
    assert (summary(release)["device"], summary_here(release)["device"]) == ("cuda", "unavailable")
    with pytest.raises(LooktwiceError, match=r"is to run on cuda, and .* set LOOKTWICE_DEVICE=cpu"):
        Embedded(tiny).classify(parts / "nut" / "0.png")
    monkeypatch.setenv("LOOKTWICE_DEVICE", "cpu")
    assert Embedded(tiny).classify(parts / "nut" / "0.png").release == release["release"]
    assert summary_here(release)["device"] == "cpu"


@without_cuda
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_is_dropped_in_silence_is_noticed(tiny):
    with pytest.raises(LooktwiceError, match="cannot start CUDA"):
        cuda_runner.CudaRunner({"classify": next(tiny.glob("models/*/1/model.onnx"))})


def test_a_gpu_runtime_that_the_cpu_one_overwrote_is_named(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info" / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.32.0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    assert "onnxruntime has overwritten onnxruntime-gpu" in cuda_runner._start_cuda.__wrapped__()
