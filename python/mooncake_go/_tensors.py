"""Finds a torch tensor's memory without importing torch."""

import sys
from typing import Any


def is_reachable(tensor: Any) -> bool:
    """Returns whether the library can copy a tensor where it lies."""
    kind = tensor.device.type
    # torch for ROCm calls its devices cuda too.
    return kind in ("cpu", "npu") or (kind == "cuda" and not sys.modules["torch"].version.hip)


def locate(value: object, settled: set[object]) -> tuple[int, int, object]:
    """Returns a tensor's address, its size in bytes, and what keeps that memory alive.

    The binding calls this for every value that lacks the buffer protocol. Our copies don't wait
    for the caller's kernels, so this does, once for each device that a call has not yet `settled`.
    """
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    if torch is None or not isinstance(value, torch.Tensor):
        raise TypeError(
            "a value or buffer must be a bytes-like object, a torch tensor or a list of them, "
            f"not {type(value).__name__}"
        )
    if (device := value.device) not in settled:
        if not is_reachable(value):
            raise ValueError(f"the tensor is on {device}, not a CPU, NVIDIA GPU or Ascend NPU")
        if device.type != "cpu":
            getattr(torch, device.type).current_stream(device).synchronize()
        settled.add(device)
    if value.layout != torch.strided or not value.is_contiguous():
        raise ValueError("the tensor is not contiguous")
    return value.data_ptr(), value.numel() * value.element_size(), value.untyped_storage()
