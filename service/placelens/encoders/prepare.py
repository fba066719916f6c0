"""Describes, converts and quantises a model, once. `cache.run_in_subprocess` runs it as a script."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from placelens.encoders.cache import USER_ERROR_EXIT_CODE
from placelens.encoders.fidelity import compute_cosine_similarities
from placelens.encoders.model_metadata import ModelMetadata
from placelens.encoders.registry import Checkpoint
from placelens.utils.errors import PlacelensError, summarize_error


def describe_model(directory: Path, checkpoint: dict[str, Any], modality: str, convert: bool) -> None:
    """Writes card.json, a text encoder's tokenizer.json and, with `convert`, model.xml to `directory`."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from placelens.encoders.models import load_photo_model, load_text_model
    from placelens.encoders.text import tokenize_texts

    model: torch.nn.Module
    preprocessing = detection = segmentation = None
    if modality == "objects":
        from placelens.encoders.detector_model import load_detector

        model, detection = load_detector(Checkpoint(**checkpoint))
        # Small photos are quicker to trace, and two shapes show whether the trace generalises.
        shapes = (
            [(256, 320), (352, 288)] if isinstance(detection.resize, int) else [detection.resize[::-1]] * 2
        )
        rng = np.random.default_rng(0)
        trace_inputs, check_inputs = [(rng.integers(0, 256, (1, *shape, 3), np.uint8),) for shape in shapes]
        input_shapes = [[1, -1, -1, 3]]  # one photo, of any shape
    elif modality == "segments":
        from placelens.encoders.segmenter_model import load_segmenter

        segmenter, segmentation = load_segmenter(Checkpoint(**checkpoint))
        model = segmenter
        preprocessing = segmenter.preprocessing
        noise = np.random.default_rng(0).integers(0, 256, (2, *preprocessing.crop[::-1], 3), np.uint8)
        trace_inputs, check_inputs = [(noise[:1],), (noise[1:],)]
        input_shapes = [[1, *noise.shape[1:]]]
    elif modality == "photo":
        model = photo_model = load_photo_model(Checkpoint(**checkpoint))
        preprocessing = photo_model.preprocessing
        noise = np.random.default_rng(0).integers(0, 256, (3, *preprocessing.crop[::-1], 3), np.uint8)
        trace_inputs, check_inputs = [(noise[:2],), (noise[2:],)]
        input_shapes = [[-1, *noise.shape[1:]]]
    else:
        loaded = load_text_model(Checkpoint(**checkpoint))
        loaded.tokenizer.save(str(directory / "tokenizer.json"))
        model = loaded.model
        trace_inputs = tokenize_texts(loaded.tokenizer, ["a street", "a plate of rice and beans"])  # type: ignore[assignment]
        check_inputs = tokenize_texts(loaded.tokenizer, ["tea", "a shop " * 12, "fish and greens"])  # type: ignore[assignment]
        input_shapes = [[-1, -1]] * len(trace_inputs)

    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        expected = model.requires_grad_(False)(*map(torch.from_numpy, check_inputs)).numpy()
    if expected.ndim != 2:
        raise PlacelensError(f"{checkpoint['name']} does not give one vector for each input.")
    gigaflops = counter.get_total_flops() / len(expected) / 1e9
    if detection:
        gigaflops *= np.prod(detection.get_preprocessing(4, 3).crop) / check_inputs[0][0, ..., 0].size
    metadata = ModelMetadata(expected.shape[1], float(gigaflops), preprocessing, detection, segmentation)
    (directory / "card.json").write_text(metadata.to_json())
    if convert:
        _convert_to_openvino(directory, model, input_shapes, trace_inputs, check_inputs, expected)


def _convert_to_openvino(
    directory: Path,
    model: Any,
    input_shapes: list[list[int]],
    trace_inputs: Any,
    check_inputs: Any,
    expected: Any,
) -> None:
    """Writes model.xml if it matches torch on `check_inputs`, and otherwise not-converted.txt."""
    import openvino
    import torch

    try:
        converted = openvino.convert_model(
            model, example_input=tuple(map(torch.from_numpy, trace_inputs)), input=input_shapes
        )
        _fold_constants(converted)
        actual = openvino.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(check_inputs)[
            0
        ]
        if not compute_cosine_similarities(actual, expected).min() > 0.9999:
            raise ValueError("the converted model gives different vectors")
    except Exception as error:  # tracing may raise anything, and torch is the fallback
        (directory / "not-converted.txt").write_text(summarize_error(error))
    else:
        openvino.save_model(converted, directory / "model.xml", compress_to_fp16=False)


def _fold_constants(model: Any) -> None:
    """Replaces the remaining input-independent nodes, such as a pooling of ones, with constants.

    The CPU plugin would evaluate them in all streams concurrently, in shared memory, which sometimes gives
    wrong values.
    """
    import openvino
    import openvino.opset13 as ops

    for node in model.get_ordered_ops():
        if {value.get_node().get_type_name() for value in node.input_values()} == {"Constant"}:
            subgraph = openvino.Model(node.outputs(), [])
            values = openvino.compile_model(subgraph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})()
            for index, output in enumerate(node.outputs()):
                constant = ops.constant(np.array(values[index]), output.element_type)
                for consumer in output.get_target_inputs():
                    if all(consumer.get_node().name != result.name for result in subgraph.get_results()):
                        consumer.replace_source_output(constant.output(0))


def quantize_model(directory: Path, source: str) -> None:
    """Writes an int8 version of `source`, calibrated on `directory`/calibration.npy, which it deletes."""
    import nncf
    import openvino

    model = openvino.Core().read_model(source)
    operations = {node.get_type_name() for node in model.get_ops()}
    has_attention = bool(operations & {"ScaledDotProductAttention", "Softmax"})
    pixels = np.load(directory / "calibration.npy")
    quantized = nncf.quantize(
        model,
        nncf.Dataset(pixels[:, None]),
        subset_size=len(pixels),
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        # Seven-bit weights: with eight, sums saturate on CPUs without VNNI, to which a store may be moved.
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
    )
    openvino.save_model(quantized, directory / "model.xml", compress_to_fp16=False)
    (directory / "calibration.npy").unlink()


if __name__ == "__main__":
    request = json.load(sys.stdin)
    task = request.pop("task")
    output_directory = Path(request.pop("directory"))
    try:
        run_task = describe_model if task == "describe" else quantize_model
        run_task(output_directory, **request)
    except PlacelensError as error:
        (output_directory / "error.txt").write_text(str(error))
        sys.exit(USER_ERROR_EXIT_CODE)
