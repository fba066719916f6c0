"""Finds NVIDIA GPUs, and explains why torch cannot use one."""

import os
import shutil
import sys
import traceback
import warnings

_GKE_DRIVER_DIRECTORY = "/usr/local/nvidia/lib64"


def has_nvidia_device() -> bool:
    """A check that does not import torch, which takes seconds."""
    return os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi") is not None


def count_usable_gpus() -> int:
    if not has_nvidia_device() or find_cuda_problem():
        return 0
    import torch

    return torch.cuda.device_count()


def find_cuda_problem() -> str | None:
    """Returns why torch cannot run on the visible GPUs, or None if it can."""
    import torch

    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build."
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of the same problems, less precisely
        if not torch.cuda.is_available():
            return _explain_missing_device(torch.version.cuda)
        min_capability = min(
            divmod(int("".join(filter(str.isdigit, name))), 10) for name in torch.cuda.get_arch_list()
        )
        for index in range(torch.cuda.device_count()):
            if (capability := torch.cuda.get_device_capability(index)) < min_capability:
                return (
                    f"{torch.cuda.get_device_name(index)} has compute capability "
                    f"{_format_version(capability)}, and torch {torch.__version__} needs "
                    f"{_format_version(min_capability)} or later. Install a torch build for an older CUDA."
                )
    return None


def exit_if_context_is_lost() -> None:
    """For a worker that is restarted when it dies. After a kernel faults, every CUDA call fails."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            traceback.print_exc()
            os._exit(1)


def get_driver_cuda_version() -> tuple[int, int] | None:
    """Returns the latest CUDA version that the driver supports, or None if its library cannot be loaded."""
    import ctypes

    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def describe_gpus() -> str:
    import torch

    names = [
        f"{torch.cuda.get_device_name(index)} "
        f"(compute capability {_format_version(torch.cuda.get_device_capability(index))})"
        for index in range(torch.cuda.device_count())
    ]
    driver = _format_version(get_driver_cuda_version() or ())
    return f"{', '.join(names)}; driver for CUDA {driver}, torch for CUDA {torch.version.cuda}"


def _explain_missing_device(torch_cuda_version: str) -> str:
    if (driver_version := get_driver_cuda_version()) is None:
        if os.path.isdir(_GKE_DRIVER_DIRECTORY):
            return f"The NVIDIA driver was not found. Add {_GKE_DRIVER_DIRECTORY} to LD_LIBRARY_PATH."
        return "No NVIDIA driver (libcuda) is installed, or the container was started without GPUs."
    if driver_version[0] < int(torch_cuda_version.split(".")[0]):
        return (
            f"The NVIDIA driver supports CUDA {_format_version(driver_version)}, and torch needs CUDA "
            f"{torch_cuda_version}. Upgrade the driver, or install a torch build for its version."
        )
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"The NVIDIA driver reports no usable GPU (CUDA_VISIBLE_DEVICES={visible_devices!r})."


def _format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
