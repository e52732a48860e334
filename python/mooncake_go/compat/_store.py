"""Mooncake's store class, in which failures are return codes."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from .. import _abi
from .._abi import CHECK_FIRST, INVALID, OK, UPSERT
from .._config import ReplicateConfig, put_options
from .._engine import open_handle
from .._errors import ForkedError, StoreError
from .._types import Buffers, Key, Ranges
from ._buffers import BufferHandle, Regions
from ._fragments import Read, plan, refusals
from ._setup import engine_settings, is_true, without_port

if TYPE_CHECKING:
    from .._native import Handle

_log = logging.getLogger("mooncake_go")

# Where Mooncake answers with another number than the library does.
_MOONCAKE_CODES = {
    _abi.EXISTS: OK,
    _abi.CLOSED: INVALID,
    _abi.SHORT_BUFFER: INVALID,
    _abi.BUSY: _abi.NO_SPACE,
}

_Numbers = Sequence[int]
_Rows = Sequence[Sequence[int]]


def _failure(call: str, error: StoreError | ValueError) -> int:
    """Logs the cause of a failure, which its code alone would lose, and returns the code."""
    if isinstance(error, ForkedError):
        raise error
    _log.error("%s failed: %s", call, error)
    return _MOONCAKE_CODES.get(error.code, error.code) if isinstance(error, StoreError) else INVALID


def _first_failure(codes: list[int]) -> int:
    return next(filter(None, codes), OK)


class MooncakeDistributedStore:
    """Mooncake's client. Calls give 0, a size or a negative code; wrong types raise TypeError."""

    # Defaults on the class, for subclasses that don't call __init__.
    _handle: Handle | None = None
    _regions: Regions
    _name = ""

    def setup(
        self,
        local_hostname: str | Mapping[str, object] | None = None,
        metadata_server: str | None = None,
        global_segment_size: int | None = None,
        local_buffer_size: int | None = None,
        protocol: str | None = None,
        rdma_devices: str | None = None,
        master_server_addr: str | None = None,
        engine: object = None,
        enable_ssd_offload: bool = False,
        ssd_offload_path: str = "",
        tenant_id: str = "default",
        enable_client_http_server: bool = False,
        client_http_port: int = 9300,
        *,
        config: Mapping[str, object] | None = None,
    ) -> int:
        """Joins a cluster, given the first seven arguments or one dict with their names as keys."""
        if isinstance(local_hostname, Mapping):
            config = local_hostname
        elif config is None:
            if engine is not None and local_hostname is not None:
                local_hostname = without_port(local_hostname)  # The engine listens there.
            required = {
                "local_hostname": local_hostname,
                "metadata_server": metadata_server,
                "global_segment_size": global_segment_size,
                "local_buffer_size": local_buffer_size,
                "protocol": protocol,
                "rdma_devices": rdma_devices,
                "master_server_addr": master_server_addr,
            }
            if missing := [name for name, value in required.items() if value is None]:
                raise TypeError(f"setup() is missing {', '.join(missing)}")
            config = {
                **required,
                "enable_ssd_offload": enable_ssd_offload,
                "ssd_offload_path": ssd_offload_path,
                "tenant_id": tenant_id,
                "enable_client_http_server": enable_client_http_server,
            }

        if self._handle is not None:
            return _failure("setup", ValueError("the store is already set up"))
        if is_true(config.get("enable_client_http_server")):
            _log.warning("enable_client_http_server is ignored: the master serves the metrics")
        try:
            handle = open_handle(self, "store", **engine_settings(config))
        except (StoreError, ValueError) as error:
            return _failure("setup", error)
        self._name = json.loads(handle.describe())["name"]
        self._regions = Regions()
        self._handle = handle
        return OK

    def close(self) -> int:
        """Leaves the cluster. The store can be set up again."""
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.close()
        return OK

    def health_check(self) -> int:
        """Returns 0 if healthy, 1 if not set up, and 2 if the master doesn't answer."""
        if (handle := self._handle) is None:
            return 1
        return 0 if handle.ping() else 2

    def get_hostname(self) -> str:
        """Returns this client's segment name."""
        return self._name

    def _results(self, keys: Sequence[Key], call: Callable[[Handle], list[int]]) -> list[int]:
        """Makes a call that gives a size or a code for each key."""
        if (handle := self._handle) is None:
            return [INVALID] * len(keys)
        try:
            results = call(handle)
        except ValueError as error:
            return [_failure("a store call", error)] * len(keys)
        if results and min(results) < 0:
            return list(map(_MOONCAKE_CODES.get, results, results))
        return results

    # Writes. A key that is already there gives 0 and keeps its value, except in an upsert.

    def _write(
        self,
        keys: Sequence[Key],
        values: Sequence[Buffers],
        config: ReplicateConfig | None,
        flags: int,
    ) -> int:
        flags |= CHECK_FIRST
        return _first_failure(
            self._results(keys, lambda h: h.put(keys, values, put_options(config, flags))[1])
        )

    def _write_parts(
        self, key: Key, parts: Sequence[Buffers], config: ReplicateConfig | None, flags: int
    ) -> int:
        if self._handle is not None and not any(memoryview(part).nbytes for part in parts):
            return OK
        return self._write((key,), (parts,), config, flags)

    def _write_from(
        self,
        keys: Sequence[Key],
        pointers: _Numbers | _Rows,
        sizes: _Numbers | _Rows,
        config: ReplicateConfig | None,
        flags: int,
    ) -> list[int]:
        return self._results(
            keys, lambda h: h.put_from(keys, pointers, sizes, put_options(config, flags))[1]
        )

    def _write_one_from(
        self,
        key: Key,
        pointers: _Numbers,
        sizes: _Numbers,
        config: ReplicateConfig | None,
        flags: int,
    ) -> int:
        if self._handle is not None and sizes[-1] == 0:
            return OK  # Mooncake skips an empty value here, though not in a batch.
        return self._write_from((key,), (pointers,), (sizes,), config, flags)[0]

    def put(self, key: Key, value: Buffers, config: ReplicateConfig | None = None) -> int:
        return self._write((key,), (value,), config, 0)

    def put_parts(self, key: Key, *parts: Buffers, config: ReplicateConfig | None = None) -> int:
        return self._write_parts(key, parts, config, 0)

    def put_batch(
        self, keys: Sequence[Key], values: Sequence[Buffers], config: ReplicateConfig | None = None
    ) -> int:
        """Returns 0, or the code of the first key that failed."""
        return self._write(keys, values, config, 0)

    def put_from(
        self, key: Key, buffer_ptr: int, size: int, config: ReplicateConfig | None = None
    ) -> int:
        return self._write_one_from(key, (buffer_ptr,), (size,), config, 0)

    def put_from_with_metadata(
        self,
        key: Key,
        buffer_ptr: int,
        metadata_buffer_ptr: int,
        size: int,
        metadata_size: int,
        config: ReplicateConfig | None = None,
    ) -> int:
        """Stores the metadata, then the data, as one value."""
        pointers, sizes = (metadata_buffer_ptr, buffer_ptr), (metadata_size, size)
        return self._write_one_from(key, pointers, sizes, config, 0)

    def batch_put_from(
        self,
        keys: Sequence[Key],
        buffer_ptrs: _Numbers,
        sizes: _Numbers,
        config: ReplicateConfig | None = None,
    ) -> list[int]:
        return self._write_from(keys, buffer_ptrs, sizes, config, 0)

    def batch_put_from_multi_buffers(
        self,
        keys: Sequence[Key],
        all_buffer_ptrs: _Rows,
        all_sizes: _Rows,
        config: ReplicateConfig | None = None,
    ) -> list[int]:
        return self._write_from(keys, all_buffer_ptrs, all_sizes, config, 0)

    def upsert(self, key: Key, value: Buffers, config: ReplicateConfig | None = None) -> int:
        return self._write((key,), (value,), config, UPSERT)

    def upsert_parts(self, key: Key, *parts: Buffers, config: ReplicateConfig | None = None) -> int:
        return self._write_parts(key, parts, config, UPSERT)

    def upsert_batch(
        self, keys: Sequence[Key], values: Sequence[Buffers], config: ReplicateConfig | None = None
    ) -> int:
        """Returns 0, or the code of the first key that failed."""
        return self._write(keys, values, config, UPSERT)

    def upsert_from(
        self, key: Key, buffer_ptr: int, size: int, config: ReplicateConfig | None = None
    ) -> int:
        return self._write_one_from(key, (buffer_ptr,), (size,), config, UPSERT)

    def batch_upsert_from(
        self,
        keys: Sequence[Key],
        buffer_ptrs: _Numbers,
        sizes: _Numbers,
        config: ReplicateConfig | None = None,
    ) -> list[int]:
        return self._write_from(keys, buffer_ptrs, sizes, config, UPSERT)

    # Reads that return the bytes.

    def get(self, key: Key, /, ranges: Ranges = None) -> bytes:
        """Returns the value, or its `ranges` joined. Any failure gives b""."""
        if (handle := self._handle) is None:
            return b""
        return handle.get_or_empty((key,), None if ranges is None else (ranges,))[0]

    def get_batch(
        self, keys: Sequence[Key], /, ranges_per_key: Sequence[Ranges] | None = None
    ) -> list[bytes]:
        if (handle := self._handle) is None:
            return [b""] * len(keys)
        return handle.get_or_empty(keys, ranges_per_key)

    def get_buffer(self, key: Key, /) -> BufferHandle | None:
        return self.batch_get_buffer((key,))[0]

    def batch_get_buffer(self, keys: Sequence[Key], /) -> list[BufferHandle | None]:
        return [BufferHandle(value) if value else None for value in self.get_batch(keys)]

    # Reads into the caller's memory. Each gives the bytes written, or a code.

    def register_buffer(self, buffer_ptr: int, size: int) -> int:
        """Declares memory for `get_into_ranges`. Other calls take any host memory."""
        return OK if self._handle is not None and self._regions.add(buffer_ptr, size) else INVALID

    def unregister_buffer(self, buffer_ptr: int) -> int:
        return OK if self._handle is not None and self._regions.remove(buffer_ptr) else INVALID

    def _read_to(
        self,
        keys: Sequence[Key],
        pointers: _Numbers | _Rows,
        sizes: _Numbers | _Rows,
        offsets: _Rows | None = None,
        flags: int = 0,
    ) -> list[int]:
        return self._results(keys, lambda h: h.get_to(keys, pointers, sizes, offsets, flags))

    def get_into(self, key: Key, buffer_ptr: int, size: int) -> int:
        return self._read_to((key,), (buffer_ptr,), (size,))[0]

    def batch_get_into(
        self, keys: Sequence[Key], buffer_ptrs: _Numbers, sizes: _Numbers
    ) -> list[int]:
        return self._read_to(keys, buffer_ptrs, sizes)

    def batch_get_into_multi_buffers(
        self,
        keys: Sequence[Key],
        all_buffer_ptrs: _Rows,
        all_sizes: _Rows,
        prefer_alloc_in_same_node: bool = False,
    ) -> list[int]:
        """Scatters each object over its buffers. The nearest replica is always preferred."""
        return self._read_to(keys, all_buffer_ptrs, all_sizes)

    def get_into_ranges(
        self,
        buffer_ptrs: _Numbers,
        all_keys: Sequence[Sequence[Key]],
        all_dst_offsets: Sequence[_Rows],
        all_src_offsets: Sequence[_Rows],
        all_sizes: Sequence[_Rows],
    ) -> list[list[list[int]]]:
        """Reads fragments into registered buffers, and gives each one's size or code.

        Lists are [buffer][key][fragment].
        """
        results = refusals(all_sizes)
        if self._handle is None:
            return results
        arguments = buffer_ptrs, all_keys, all_dst_offsets, all_src_offsets, all_sizes
        if overruns := self._read_fragments(list(plan(self._regions, *arguments, results))):
            for read in overruns:
                read.keep_within(self.get_size(read.key))
            self._read_fragments(overruns)
        return results

    def _read_fragments(self, reads: list[Read]) -> list[Read]:
        """Returns the reads that were refused, as one is if any fragment overruns its object."""
        codes = self._read_to(
            [read.key for read in reads],
            [read.pick(read.pointers) for read in reads],
            [read.pick(read.sizes) for read in reads],
            [read.pick(read.offsets) for read in reads],
            _abi.EXACT_RANGES,
        )
        for read, code in zip(reads, codes, strict=True):
            read.finish(code)
        return [read for read, code in zip(reads, codes, strict=True) if code == INVALID]

    def batch_get_session_start(self, keys: Sequence[Key]) -> list[int]:
        """Fixes each key's version for `batch_get_into_multi_buffer_ranges`."""
        return [min(size, OK) for size in self._results(keys, lambda h: h.get_session_start(keys))]

    def batch_get_into_multi_buffer_ranges(
        self, keys: Sequence[Key], all_buffer_ptrs: _Rows, all_sizes: _Rows, all_src_offsets: _Rows
    ) -> list[int]:
        flags = _abi.EXACT_RANGES | _abi.IN_SESSION
        return self._read_to(keys, all_buffer_ptrs, all_sizes, all_src_offsets, flags)

    def batch_get_session_end(self, keys: Sequence[Key]) -> int:
        handle = self._handle
        return OK if handle is not None and handle.get_session_end(keys) == OK else _abi.INTERNAL

    # Lookups and removal.

    def is_exist(self, key: Key, /) -> int:
        return self.batch_is_exist((key,))[0]

    def batch_is_exist(self, keys: Sequence[Key]) -> list[int]:
        """Returns 1 or 0 for each key. A failure is 0, since some callers read a code as a hit."""
        if (handle := self._handle) is None:
            return [0] * len(keys)
        return handle.presence(keys)

    def get_size(self, key: Key, /) -> int:
        return self._results((key,), lambda h: h.lookup((key,)))[0]

    def remove(self, key: Key, force: bool = False) -> int:
        return self.batch_remove((key,), force)[0]

    def batch_remove(self, keys: Sequence[Key], force: bool = False) -> list[int]:
        return self._results(keys, lambda h: h.remove(keys, force)[1])

    def remove_all(self, force: bool = False) -> int:
        """Returns the number removed. Leased objects go too: stale KV is worse than a miss."""
        if (handle := self._handle) is None:
            return INVALID
        try:
            return handle.remove_all()
        except StoreError as error:
            return _failure("remove_all", error)
