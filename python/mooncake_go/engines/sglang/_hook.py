"""SGLang's plug-in, which tells the backend about requests: their hints, and their hits.

SGLang has no interface for that, so this wraps two of its methods. The wrappers change neither
arguments nor results, and at the first sign that they don't fit, they stop.
"""

from __future__ import annotations

import logging
import os
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._backend import MooncakeGoStorage

_CHECKPOINT = "sglang.srt.mem_cache.unified_radix_cache.UnifiedRadixCache.checkpoint_into_tree"
_PREFILL = "sglang.srt.managers.schedule_batch.ScheduleBatch.prepare_for_extend"

_log = logging.getLogger("mooncake_go")


def register() -> None:
    """The entry point. SGLang calls it in each of its processes, wherever the package is found."""
    if os.environ.get("MOONCAKE_GO_SGLANG_HOOK") == "1":
        Hook().install()


class Hook:
    def __init__(self) -> None:
        self._fits = True

    def install(self) -> None:
        with self._guard():
            from sglang.srt.plugins.hook_registry import HookRegistry, HookType

            wrappers = {_CHECKPOINT: self.around_checkpoint, _PREFILL: self.around_prefill}
            for target in wrappers:
                pkgutil.resolve_name(target)  # All or none.
            for target, wrapper in wrappers.items():
                HookRegistry.register(target, wrapper, HookType.AROUND)

    def around_checkpoint(self, checkpoint: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Labels the pages that a request adds to the radix tree.

        That is in time: a page goes to the store only after its copy to the host is acknowledged,
        later on this thread.
        """
        backend = None
        with self._guard():
            cache, req = args[:2]
            cached_pages = req.kv.cache_protected_len // cache.page_size
            backend = self._backend_of(cache)
        result = checkpoint(*args, **kwargs)
        with self._guard():
            if backend and req.kv.cache_protected_len // cache.page_size > cached_pages:
                from sglang.srt.runtime_context import get_schedule

                tree, leaf = cache.tree_core, req.last_node
                hashes = [*tree.get_prefix_hash_values(leaf), *tree.get_hash_values(leaf)]
                lower_runs_first = get_schedule().schedule_low_priority_values_first
                backend.hints.record(req, hashes[cached_pages:], lower_runs_first=lower_runs_first)
        return result

    def around_prefill(self, prepare: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Reports the requests whose first chunk is in this batch, with SGLang's own figures."""
        first_chunks = []
        with self._guard():
            batch = args[0]
            if backend := self._backend_of(batch.tree_cache):
                from sglang.srt.constants import is_health_check_request

                first_chunks = [
                    (backend, req)
                    for req in batch.reqs
                    if not (req._cache_breakdown_computed or is_health_check_request(req.rid))
                ]
        result = prepare(*args, **kwargs)
        with self._guard():
            for backend, req in first_chunks:
                backend.report_request(
                    len(req.origin_input_ids),
                    gpu=req.cached_tokens_device,
                    host=req.cached_tokens_host,
                    store=req.cached_tokens_storage,
                )
        return result

    def _backend_of(self, cache: Any) -> MooncakeGoStorage | None:
        """Returns the cache's backend if it is ours. It can be swapped while the server runs."""
        if not self._fits:
            return None
        from ._backend import MooncakeGoStorage

        controller = getattr(cache, "cache_controller", None)
        backend = controller and controller.storage_backend
        return backend if isinstance(backend, MooncakeGoStorage) else None

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._fits:
                _log.warning(
                    "The request hook doesn't fit this SGLang, and is off: pages get the hints in "
                    "the backend's config, and requests are not reported (%r)",
                    error,
                )
            self._fits = False
