"""Memory that callers know by its address."""

import bisect
import threading


class BufferHandle(bytearray):
    """A private, writable copy of an object."""

    def ptr(self) -> int:
        import ctypes  # Too heavy for every import of the package.

        return ctypes.addressof(ctypes.c_char.from_buffer(self))

    def size(self) -> int:
        return len(self)


class Regions:
    """The address ranges that a caller has registered. None overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starts: list[int] = []  # sorted
        self._ends: dict[int, int] = {}  # by start

    def add(self, start: int, size: int) -> bool:
        """Adds a range, unless it is null, empty or overlaps another."""
        with self._lock:
            if start <= 0 or size <= 0 or self._last_end(start + size - 1) > start:
                return False
            bisect.insort(self._starts, start)
            self._ends[start] = start + size
            return True

    def remove(self, start: int) -> bool:
        """Removes the range that begins at `start`, if there is one."""
        with self._lock:
            if self._ends.pop(start, None) is None:
                return False
            self._starts.remove(start)
            return True

    def room_at(self, address: int) -> int:
        """Returns the bytes from `address` to the end of its range, or 0 outside them all."""
        with self._lock:
            return max(self._last_end(address) - address, 0)

    def _last_end(self, address: int) -> int:
        """Returns the end of the last range that starts at or before `address`, or 0."""
        after = bisect.bisect_right(self._starts, address)
        return self._ends[self._starts[after - 1]] if after else 0
