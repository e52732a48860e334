"""Keeps a thread and its memory on one NUMA node."""

import ctypes
import os
import platform
from pathlib import Path

from ._client import log

_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237}  # The C library has no wrapper for it.
_MPOL_BIND = 2
_WORD_BITS = 64


def bind_to_numa_node(node: int) -> None:
    """Binds this thread, and those that it starts, to a node. A failure is only logged."""
    try:
        os.sched_setaffinity(0, _cpus_of(node))
        _bind_memory(node)
    except OSError as error:
        log.warning("can't bind to NUMA node %d: %s", node, error)


def _cpus_of(node: int) -> set[int]:
    entries = Path(f"/sys/devices/system/node/node{node:d}").iterdir()
    numbers = (entry.name.removeprefix("cpu") for entry in entries)
    return {int(number) for number in numbers if number.isdigit()}


def _bind_memory(node: int) -> None:
    if (number := _SET_MEMPOLICY.get(platform.machine())) is None:
        raise OSError(f"memory policies are not supported on {platform.machine()}")
    mask = (ctypes.c_uint64 * (node // _WORD_BITS + 1))()
    mask[-1] = 1 << node % _WORD_BITS
    bits = ctypes.c_ulong(len(mask) * _WORD_BITS + 1)  # The kernel reads one bit fewer.
    if ctypes.CDLL(None, use_errno=True).syscall(number, _MPOL_BIND, mask, bits):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
