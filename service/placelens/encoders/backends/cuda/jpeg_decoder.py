"""Decodes JPEGs into device memory with nvImageCodec: on the GPU's JPEG engines, or else on its cores."""

import os
import queue
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from placelens.encoders.backends.cuda.resize import DeviceImage, resize_images
from placelens.encoders.backends.cuda.transfers import wait_for_stream
from placelens.encoders.model_metadata import Preprocessing
from placelens.encoders.preprocess import CompressedJpeg

DECODER_COUNT = 3
_THREADS_PER_DECODER = 2


def _import_nvimgcodec() -> Any:
    """Its native code prints errors about the optional JPEG 2000 and TIFF libraries, which are not used."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), 2)
        from nvidia import nvimgcodec
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    return nvimgcodec


nvimgcodec = _import_nvimgcodec()


class GpuJpegDecoder:
    """Thread-safe. Up to `DECODER_COUNT` calls run at once, which keeps the JPEG engines busy."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        # The resize kernel applies the orientation, which the JPEG engines cannot.
        self._parameters = nvimgcodec.DecodeParams(apply_exif_orientation=False)
        self._idle_decoders = queue.SimpleQueue[Any]()
        kinds = (nvimgcodec.BackendKind.HW_GPU_ONLY, nvimgcodec.BackendKind.HYBRID_CPU_GPU)
        for _ in range(DECODER_COUNT):
            decoder = nvimgcodec.Decoder(
                max_num_cpu_threads=_THREADS_PER_DECODER,
                backends=[nvimgcodec.Backend(kind) for kind in kinds],
                options=":fancy_upsampling=1",  # interpolates chroma, as libjpeg does
            )
            self._idle_decoders.put(decoder)

    def decode_jpegs(self, jpegs: Sequence[CompressedJpeg], output: Tensor) -> bool:
        """Fills `output` with the resized photos. Returns False if any of them cannot be decoded."""
        code_streams = [nvimgcodec.CodeStream(jpeg.data) for jpeg in jpegs]
        stream = torch.cuda.current_stream().cuda_stream
        decoder = self._idle_decoders.get()
        try:
            decoded = decoder.decode(code_streams, params=self._parameters, cuda_stream=stream)
            images = []
            for image, (_, header) in zip(decoded, jpegs, strict=True):
                if image is None:
                    return False
                interface = image.__cuda_array_interface__
                if interface["shape"] != (header.height, header.width, 3) or interface["strides"]:
                    return False
                images.append(
                    DeviceImage(interface["data"][0], header.width, header.height, header.orientation)
                )
            resize_images(images, self._preprocessing, output)
            return True
        finally:
            try:
                wait_for_stream()  # the decoded images, and the decoder's buffers, are in use until then
            finally:
                self._idle_decoders.put(decoder)
