"""One rank's storage side: SGLang's own pools, and a backend from its factory."""

import hashlib

import on_cpu  # noqa: F401
import torch
from servers import MODEL, OUR_BACKEND
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig, PoolTransfer
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.mem_cache.storage import StorageBackendFactory

PAGE, PAGES = 16, 6
HASHES = [hashlib.sha256(bytes([page])).hexdigest() for page in range(PAGES)]
ALL = [True] * PAGES


def as_latent(kv):
    """Rearranges KV as MLA holds it: one row for each layer and token, and no V."""
    return kv.permute(1, 2, 3, 0, 4, 5).flatten(3)[None, ..., None, :]


def same_bits(a, b):
    return a.dtype == b.dtype and torch.equal(a.view(torch.uint8), b.view(torch.uint8))


class Pool:
    """An empty host pool for tensors like `kv`: [K and V, layer, page, token, head, dimension]."""

    def __init__(self, kv, layout="page_first"):
        parts, layers, _, _, heads, width = kv.shape
        size = PAGES * PAGE
        common = {"layer_num": layers, "device": "cpu", "enable_memory_saver": False}
        extent = {"device_capacity_tokens": size, "start_layer": 0, "end_layer": layers}
        if parts == 2:
            device = MHATokenToKVPool(size, PAGE, kv.dtype, heads, width, **common)
            host = MHATokenToKVPoolHost
        else:
            device = MLATokenToKVPool(size, PAGE, kv.dtype, width - 64, 64, **common)
            host, extent = MLATokenToKVPoolHost, {**extent, "target_layer_num": layers}
        buffers = device.get_device_pool_infos()[0].buffer_info
        # In some layouts, SGLang needs at least as many host pages as layers.
        self.host = host(buffers, 6, 0, PAGE, layout, **extent)
        self.host.kv_buffer.zero_()

        memory = self.host.kv_buffer if parts == 2 else self.host.kv_buffer[None]
        self._view = {
            "layer_first": lambda: memory.unflatten(2, (-1, PAGE)),
            "page_first": lambda: memory.unflatten(1, (-1, PAGE)).movedim(3, 1),
            "page_first_direct": lambda: memory.transpose(1, 2),
            "page_head": lambda: memory.permute(0, 4, 1, 3, 2, 5),
        }[layout]()
        # As after some use: the pages are out of order, and elsewhere in every pool.
        self._pages = torch.randperm(2 * PAGES)[:PAGES]

    def slots(self, pages=slice(None)):
        return (self._pages[pages, None] * PAGE + torch.arange(PAGE)).flatten()

    def fill(self, kv):
        self._view[:, :, self._pages] = kv
        return self

    def contents(self):
        return self._view[:, :, self._pages].contiguous()

    def transfer(self, name, pages=slice(None), **fields):
        return PoolTransfer(name, host_indices=self.slots(pages), keys=HASHES[pages], **fields)


def make_backend(master, host_pool, *, adapter="ours", settings=(), **fields):
    stock = adapter == "stock"
    ours = {**OUR_BACKEND, "master": master}
    theirs = {"master_server_address": master, "global_segment_size": 0, "protocol": "tcp"}
    config = {
        "tp_rank": 0,
        "tp_size": 1,
        "pp_rank": 0,
        "pp_size": 1,
        "attn_cp_rank": 0,
        "attn_cp_size": 1,
        "is_mla_model": isinstance(host_pool, MLATokenToKVPoolHost),
        "enable_storage_metrics": True,
        "is_page_first_layout": host_pool.layout == "page_first",
        "model_name": MODEL,
        "extra_config": {**(theirs if stock else ours), **dict(settings)},
    }
    backend = StorageBackendFactory.create_backend(
        "mooncake" if stock else "dynamic", HiCacheStorageConfig(**config | fields), host_pool
    )
    backend.register_mem_pool_host(host_pool)
    return backend


class Rank:
    def __init__(self, master, kv, layout="page_first", **options):
        self._kv = kv
        self.pool = Pool(kv, layout)
        self.backend = make_backend(master, self.pool.host, **options)

    def add_pool(self, name, kv):
        pool = Pool(kv)
        self.backend.register_mem_host_pool_v2(pool.host, name)
        return pool

    def write(self, pages=slice(None)):
        return self.backend.batch_set_v1(HASHES[pages], self.pool.fill(self._kv).slots(pages))

    def read(self):
        return self.backend.batch_get_v1(HASHES, self.pool.slots())

    def finds(self):
        return self.backend.batch_exists(HASHES)

    def holds_the_kv(self):
        return same_bits(self.pool.contents(), self._kv.contiguous())
