"""Complete the `config.pbtxt` files of `model_repository`, through Triton's own protobuf."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import np_to_triton_dtype

from .. import model_repository
from ..core.repository import CONFIG

TEMPLATES = Path(model_repository.__file__).parent

protobuf: Any = model_config_pb2  # Generated at import, so it has no static types.


def ensemble_config(task: str, name: str, decide_step: str) -> str:
    config = _template(task, name)
    step = config.ensemble_scheduling.step[0]
    step.model_name = decide_step
    step.input_map.update({tensor.name: tensor.name for tensor in config.input})
    step.output_map.update({tensor.name: tensor.name for tensor in config.output})
    return _text(config)


def decide_config(task: str, name: str) -> str:
    config, ensemble = _template(f"{task}_decide", name), _template(task, "")
    config.max_batch_size = ensemble.max_batch_size
    config.input.extend(ensemble.input)
    config.output.extend(ensemble.output)
    for tensor in config.input:
        tensor.allow_ragged_batch = -1 in tensor.dims
    return _text(config)


def graph_config(name: str, graph: onnx.GraphProto) -> str:
    """Graphs are not batched by Triton: the decide step sends each a stacked tensor."""
    config = protobuf.ModelConfig(name=name, backend="onnxruntime", max_batch_size=0)
    config.instance_group.add(kind=protobuf.ModelInstanceGroup.KIND_CPU, count=1)
    for tensors, values in ((config.input, graph.input), (config.output, graph.output)):
        for value in values:
            described = value.type.tensor_type
            dtype = np_to_triton_dtype(onnx.helper.tensor_dtype_to_np_dtype(described.elem_type))
            dims = [dim.dim_value or -1 for dim in described.shape.dim]
            tensors.add(name=value.name, data_type=f"TYPE_{dtype}", dims=dims)
    return _text(config)


def _template(folder: str, name: str) -> Any:
    return text_format.Parse((TEMPLATES / folder / CONFIG).read_bytes(), protobuf.ModelConfig(name=name))


def _text(config: Any) -> str:
    return text_format.MessageToString(config, use_short_repeated_primitives=True)
