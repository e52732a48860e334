"""What a benchmark writes from and reads into: host memory, or tensors on a device."""

import importlib
import mmap
import random
from collections.abc import Iterable
from typing import Any

from .. import CommandError

# An odd period, so that a piece which lands at a wrong offset never matches.
_PERIOD = (1 << 20) + 4099

Span = tuple[int, int]  # an offset and a length


class Buffers:
    """A source full of noise, and a target of the same size. Both have been touched."""

    source: Any  # slices of these two are what the store is given
    target: Any

    def __init__(self, size: int) -> None:
        self.size = size
        self._noise = random.Random(0).randbytes(_PERIOD) * (size // _PERIOD + 1)
        self._allocate()
        self.wipe()

    def _allocate(self) -> None:
        self.source, self.target = (
            memoryview(mmap.mmap(-1, self.size, flags=mmap.MAP_PRIVATE)) for _ in range(2)
        )
        self.source[:] = memoryview(self._noise)[: self.size]

    def wipe(self, size: int | None = None) -> None:
        """Zeroes the target, or its first bytes, so that no earlier read can pass for the next."""
        blank, size = memoryview(bytes(_PERIOD)), size or self.size
        for at in range(0, size, _PERIOD):
            self.target[at : min(at + _PERIOD, size)] = blank[: size - at]

    def _landed(self, size: int) -> memoryview:
        return memoryview(self.target)

    def check(self, spans: Iterable[Span], origin: int = 0) -> None:
        """Fails unless each span of the target has the source's bytes from `origin` further on."""
        spans = list(spans)
        landed = self._landed(max(at + length for at, length in spans))
        for at, length in spans:
            if not self._noise.startswith(landed[at : at + length], origin + at):
                raise CommandError("a read came back with wrong bytes")

    def copy(self) -> None:
        """Copies `size` bytes from host memory into the target, as plainly as that can be done."""
        self.target[:] = self.source


class TorchBuffers(Buffers):
    def __init__(self, size: int, device: str) -> None:
        try:
            self._torch = importlib.import_module("torch")
            if device.startswith("npu"):
                importlib.import_module("torch_npu")
            self._device = self._torch.device(device)
            super().__init__(size)
        except (ImportError, RuntimeError, AssertionError) as error:  # torch raises them all
            raise CommandError(f"can't make tensors on {device}: {error}") from None

    def _allocate(self) -> None:
        torch = self._torch
        self._host = bytearray(memoryview(self._noise)[: self.size])
        self._host_tensor = torch.frombuffer(self._host, dtype=torch.uint8)
        self.source = self._host_tensor.to(self._device, copy=True)
        self.target = torch.empty_like(self.source)
        self._pinned = self.source if self._device.type == "cpu" else self._host_tensor.pin_memory()

    def wipe(self, size: int | None = None) -> None:
        self.target[:size].zero_()
        getattr(self._torch, self._device.type).synchronize(self._device)

    def _landed(self, size: int) -> memoryview:
        self._host_tensor[:size].copy_(self.target[:size])
        return memoryview(self._host)

    def copy(self) -> None:
        self.target.copy_(self._pinned)  # It returns when the copy is over.


def allocate(size: int, device: str | None) -> Buffers:
    try:
        return TorchBuffers(size, device) if device else Buffers(size)
    except (MemoryError, OverflowError):
        raise CommandError(f"there is no memory for buffers of {size:,} bytes") from None


def slices(memory: Any, spans: Iterable[Span]) -> list[Any]:
    return [memory[at : at + length] for at, length in spans]
