"""Complete the `config.pbtxt` files of `model_repository`, through Triton's own protobuf."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import np_to_triton_dtype

from .. import model_repository
from ..core.errors import InputError
from ..core.store import manifest
from ..core.store.repository import CONFIG, SUMMARY, summary

TEMPLATES = Path(model_repository.__file__).parent

protobuf: Any = model_config_pb2  # Generated at import, so it has no static types.

Tensors = Sequence[tuple[str, Any, Sequence[int]]]


def read(folder: Path) -> Any:
    try:
        return text_format.Parse((folder / CONFIG).read_bytes(), protobuf.ModelConfig())
    except (OSError, text_format.ParseError) as error:
        raise InputError(f"{folder / CONFIG} is damaged: {error}") from error


def write(folder: Path, config: Any) -> None:
    """Named after its folder. The file is replaced and not rewritten, since a cloned release may share it."""
    config.name = folder.name
    manifest.replace_file(folder / CONFIG, text_format.MessageToString(config, use_short_repeated_primitives=True))


def ensemble_config(decide_step: Path) -> Any:
    """With the step's own tensors, so that a release of any age can be pointed at."""
    decide, release = read(decide_step), manifest.read(decide_step, "release")
    config = protobuf.ModelConfig(platform="ensemble", max_batch_size=decide.max_batch_size)
    config.input.extend(decide.input)
    config.output.extend(decide.output)
    for tensor in config.input:
        tensor.allow_ragged_batch = False
    config.parameters[SUMMARY].string_value = json.dumps(summary(release))
    step = config.ensemble_scheduling.step.add(model_name=decide_step.name, model_version=-1)
    step.input_map.update({tensor.name: tensor.name for tensor in config.input})
    step.output_map.update({tensor.name: tensor.name for tensor in config.output})
    return config


def decide_config(task: str) -> Any:
    config, ensemble = read(TEMPLATES / f"{task}_decide"), read(TEMPLATES / task)
    config.max_batch_size = ensemble.max_batch_size
    config.input.extend(ensemble.input)
    config.output.extend(ensemble.output)
    for tensor in config.input:
        tensor.allow_ragged_batch = -1 in tensor.dims
    return config


def graph_config(inputs: Tensors, outputs: Tensors, examples: Mapping[str, Sequence[int]], gpu: bool) -> Any:
    """Graphs are not batched by Triton: the decide step sends each a stacked tensor."""
    config, kinds = protobuf.ModelConfig(backend="onnxruntime", max_batch_size=0), protobuf.ModelInstanceGroup
    # Features pass from graph to graph on the device, so all keep to one.
    config.instance_group.add(kind=kinds.KIND_GPU if gpu else kinds.KIND_CPU, count=1, gpus=[0] if gpu else [])
    for tensors, values in ((config.input, inputs), (config.output, outputs)):
        for name, dtype, dims in values:
            tensors.add(name=name, data_type=f"TYPE_{np_to_triton_dtype(dtype)}", dims=dims)
    warm_up = config.model_warmup.add(name="zeros", batch_size=1)
    for tensor in config.input:
        zeros = protobuf.ModelWarmup.Input(data_type=tensor.data_type, dims=examples[tensor.name], zero_data=True)
        warm_up.inputs[tensor.name].CopyFrom(zeros)
    return config
