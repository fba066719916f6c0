"""The NVIDIA GPU back end: JPEG decoding, resizing and the model all run on the device."""
