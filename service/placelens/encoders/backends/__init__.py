"""Runs a model on a device: OpenVINO on the CPU, CUDA graphs on NVIDIA GPUs, and plain torch elsewhere."""
