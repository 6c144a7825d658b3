"""Complete the `config.pbtxt` files of `model_repository`, through Triton's own protobuf."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.utils import np_to_triton_dtype

from .. import model_repository
from ..core.runtime.targets import Target
from ..core.store import manifest
from ..core.store.ensembles import protobuf, read_config
from ..core.store.repository import CONFIG, SUMMARY, summary
from ..model_repository.ensemble import connect

TEMPLATES = Path(model_repository.__file__).parent
KINDS = protobuf.ModelInstanceGroup

Tensors = Sequence[tuple[str, Any, Sequence[int]]]


def write(folder: Path, config: Any) -> None:
    """Named after its folder. The file is replaced in one step, since Triton may be reading it."""
    config.name = folder.name
    manifest.replace_file(folder / CONFIG, text_format.MessageToString(config, use_short_repeated_primitives=True))


def ensemble_config(decide_step: Path) -> Any:
    """With the step's own tensors, so that a release of any age can be pointed at."""
    decide, release = read_config(decide_step), manifest.read(decide_step, "release")
    config = protobuf.ModelConfig(platform="ensemble", max_batch_size=decide.max_batch_size)
    config.parameters[SUMMARY].string_value = json.dumps(summary(release))
    connect(config, decide, release)
    return config


def decide_config(task: str) -> Any:
    config, ensemble = read_config(TEMPLATES / f"{task}_decide"), read_config(TEMPLATES / task)
    config.max_batch_size = ensemble.max_batch_size
    config.input.extend(ensemble.input)
    config.output.extend(ensemble.output)
    for tensor in config.input:
        tensor.allow_ragged_batch = -1 in tensor.dims
    return config


def graph_config(inputs: Tensors, outputs: Tensors, examples: Mapping[str, Sequence[int]], target: Target) -> Any:
    """Graphs are not batched by Triton: the decide step sends each a stacked tensor. `examples` are warm-up shapes."""
    config = protobuf.ModelConfig(max_batch_size=0)
    if target.gpu:  # Features pass from graph to graph on the device, so all graphs keep to the first GPU.
        config.instance_group.add(kind=KINDS.KIND_GPU, count=1, gpus=[0])
    else:
        config.instance_group.add(kind=KINDS.KIND_CPU, count=1)
    use_onnx_runtime(config)
    for tensors, values in ((config.input, inputs), (config.output, outputs)):
        for name, dtype, dims in values:
            tensors.add(name=name, data_type=f"TYPE_{np_to_triton_dtype(dtype)}", dims=dims)
    warm_up = config.model_warmup.add(name="zeros", batch_size=1)
    for tensor in config.input:
        zeros = protobuf.ModelWarmup.Input(data_type=tensor.data_type, dims=examples[tensor.name], zero_data=True)
        warm_up.inputs[tensor.name].CopyFrom(zeros)
    return config


def use_onnx_runtime(config: Any) -> None:
    """Have a graph's step run its ONNX file."""
    config.backend = "onnxruntime"
    config.platform = ""
    if config.instance_group[0].kind == KINDS.KIND_GPU:
        # Triton's number for the heuristic search, which `core.runtime.cuda_runner` also uses and explains.
        config.parameters["cudnn_conv_algo_search"].string_value = "1"


def use_tensorrt(config: Any) -> None:
    """Have a graph's step run its engine."""
    config.backend = "tensorrt"
    config.platform = "tensorrt_plan"
    config.parameters.clear()
