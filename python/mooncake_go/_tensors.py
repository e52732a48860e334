"""Finds a torch tensor's memory without importing torch."""

import sys


def locate(value: object) -> tuple[int, int, object]:
    """Returns a tensor's address, its size in bytes, and what keeps that memory alive.

    The binding calls this for every value that lacks the buffer protocol.
    """
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    if torch is None or not isinstance(value, torch.Tensor):
        raise TypeError(
            "a value or buffer must be a bytes-like object, a torch tensor or a list of them, "
            f"not {type(value).__name__}"
        )
    if value.device.type != "cpu":
        raise ValueError(f"the tensor is on {value.device}, and only CPU tensors are supported")
    if value.layout != torch.strided or not value.is_contiguous():
        raise ValueError("the tensor is not contiguous")
    return value.data_ptr(), value.numel() * value.element_size(), value.untyped_storage()
