"""Copies blocks between vLLM's paged cache, on any device, and host memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


class Staging:
    """Room for one object: a header, then a row for each block, of every layer's page in turn.

    Pages are opaque, since kernels pack them as they like. One thread uses a staging at a time.

    Attributes:
        object: The whole buffer, as bytes in host memory.
        header: Its header.
        block_bytes: The size of a row.
    """

    def __init__(self, layers: Sequence[torch.Tensor], header_bytes: int, blocks: int) -> None:
        """Each of `layers` is indexed by block id, and contiguous in its last dimension."""
        self._device = layers[0].device
        self._backend = torch.get_device_module(self._device)
        self._stream = self._backend.Stream()

        # torch copies element by element, so the widest integer that fits is the fastest.
        word = _WORDS[math.gcd(8, *(layer.shape[-1] * layer.itemsize for layer in layers))]
        self._layers = [layer.view(word) for layer in layers]
        self.block_bytes: int = sum(layer[0].nbytes for layer in layers)

        size = header_bytes + blocks * self.block_bytes
        pinned = self._device.type != "cpu"
        self.object = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        self.header = memoryview(self.object[:header_bytes].numpy())
        self._host_rows = self.object[header_bytes:].view(word).view(blocks, -1)
        # Rows cross the bus in one copy. On a CPU these are the host's rows, and nothing crosses.
        self._rows = self._host_rows.to(self._device)
        columns = self._rows.split([layer[0].numel() for layer in self._layers], dim=1)
        self._pages = [
            column.unflatten(1, layer.shape[1:])
            for column, layer in zip(columns, self._layers, strict=True)
        ]

    def mark(self) -> torch.Event:
        """Returns an event that follows the work which this thread has given the device."""
        event = self._backend.Event()
        event.record()
        return event

    def gather(self, block_ids: Sequence[int], after: torch.Event) -> None:
        """Copies these blocks to the first rows."""
        rows = slice(len(block_ids))
        with self._copying(block_ids, after) as ids:
            for layer, pages in zip(self._layers, self._pages, strict=True):
                pages[rows] = layer.index_select(0, ids)
            self._host_rows[rows] = self._rows[rows]

    def scatter(self, first_row: int, block_ids: Sequence[int], after: torch.Event) -> None:
        """Copies the rows from `first_row` to these blocks."""
        rows = slice(first_row, first_row + len(block_ids))
        with self._copying(block_ids, after) as ids:
            self._rows[rows] = self._host_rows[rows]
            for layer, pages in zip(self._layers, self._pages, strict=True):
                layer.index_copy_(0, ids, pages[rows])

    @contextmanager
    def _copying(self, block_ids: Sequence[int], after: torch.Event) -> Iterator[torch.Tensor]:
        """Runs copies beside the model's stream, and ends only when they have."""
        self._backend.set_device(self._device)
        after.synchronize()
        with torch.inference_mode(), self._backend.stream(self._stream):
            yield torch.tensor(block_ids, device=self._device)
            self.mark().synchronize()
