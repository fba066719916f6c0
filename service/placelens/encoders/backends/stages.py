"""Splits an OpenVINO photo model into two stages, each with its own batch size and precision."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops
from openvino.utils import replace_node


def clone_with_batch_size(model: openvino.Model, batch_size: int) -> openvino.Model:
    """Returns a copy of `model` whose first input dimension is fixed at `batch_size`."""
    clone = model.clone()
    clone.reshape([batch_size, *list(model.input(0).partial_shape)[1:]])
    return clone


def transpose_node(node: Any, *axes: int) -> Any:
    """Adds a node that permutes the axes of `node`."""
    return ops.transpose(node, np.array(axes))


def iter_cut_nodes(model: openvino.Model) -> Iterator[Any]:
    """Yields, in execution order, each 4-D ReLU that no skip connection bypasses."""
    pending_consumers: dict[str, int] = {}  # by the name of each node that depends on the input
    for node in clone_with_batch_size(model, 1).get_ordered_ops():
        sources = [
            name for value in node.input_values() if (name := value.get_node().name) in pending_consumers
        ]
        if not sources and node.get_type_name() != "Parameter":
            continue
        for name in sources:
            pending_consumers[name] -= 1
        pending_consumers = {name: count for name, count in pending_consumers.items() if count}
        shape = node.output(0).partial_shape
        if not pending_consumers and node.get_type_name() == "Relu" and shape.is_static and len(shape) == 4:
            yield node
        pending_consumers[node.name] = sum(len(output.get_target_inputs()) for output in node.outputs())


def split_model(model: openvino.Model, cut_name: str, batch_size: int) -> list[openvino.Model]:
    """Returns the stages before and after the node `cut_name`.

    The first takes one photo, so that its large feature maps fit the CPU cache. The second takes a batch.
    """
    single = clone_with_batch_size(model, 1)
    batched = clone_with_batch_size(model, batch_size)
    first_stage_output = transpose_node(_find_node(single, cut_name), 0, 2, 3, 1)
    first_stage = openvino.Model([first_stage_output], single.get_parameters())
    parameter = ops.parameter([batch_size, *list(first_stage.output(0).shape)[1:]], np.float32)
    replace_node(_find_node(batched, cut_name), transpose_node(parameter, 0, 3, 1, 2))
    return [first_stage, openvino.Model(batched.get_results(), [parameter])]


def _find_node(model: openvino.Model, name: str) -> Any:
    return next(node for node in model.get_ops() if node.friendly_name == name)
