"""Mooncake's `mooncake.async_store`."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any

from ._store import MooncakeDistributedStore

__all__ = ["MooncakeDistributedStoreAsync"]


class MooncakeDistributedStoreAsync(MooncakeDistributedStore):
    """A store with `async_<method>` for each method, which runs on the loop's default executor."""

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        plain_name = name.removeprefix("async_")
        method = getattr(self, plain_name, None) if plain_name != name else None
        if not callable(method):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

        @functools.wraps(method)
        async def call(*args: Any, **kwargs: Any) -> Any:
            return await asyncio.to_thread(method, *args, **kwargs)

        return call
