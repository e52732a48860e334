"""Lets SGLang's HiCache run without a GPU. As a script, this is `sglang serve`.

SGLang's wheel copies between device and host only with CUDA kernels, which are done here by
indexing. Its scheduler, radix cache, controller and pools are untouched.
"""

import multiprocessing
import sys

from sglang.srt.layers.rotary_embedding import base as rotary
from sglang.srt.mem_cache.pool_host import base, common, mha


def allocate_unpinned(dims, dtype, device, pin_memory, allocator, **_):
    return allocator.allocate(dims, dtype=dtype, device=device)


def copy_to_host(src_ptrs, dst_ptrs, src_indices, dst_indices, page_size):
    pages, rows = dst_indices // page_size, dst_indices % page_size
    layers = len(src_ptrs) // len(dst_ptrs)
    for number, device in enumerate(src_ptrs):
        dst_ptrs[number // layers][pages, number % layers, rows] = device[src_indices]


def copy_to_device(src_ptrs, dst_ptrs, src_indices, dst_indices, layer_id, page_size):
    pages, rows = src_indices // page_size, src_indices % page_size
    for host, device in zip(src_ptrs, dst_ptrs, strict=True):
        device[dst_indices] = host[pages, layer_id, rows]


mha.transfer_kv_all_layer_direct_lf_pf = copy_to_host
mha.transfer_kv_per_layer_direct_pf_lf = copy_to_device
common.ALLOC_MEMORY_FUNCS["cpu"] = allocate_unpinned
rotary._is_cpu = True  # chooses SGLang's plain torch code over a kernel of vLLM's
base.HICACHE_HOST_MEMORY_RESERVE_BYTES = 0  # or a host pool needs 10 GiB to spare

if __name__ == "__main__":
    from sglang.launch_server import run_server
    from sglang.srt.plugins import load_plugins
    from sglang.srt.server_args import prepare_server_args
    from sglang.srt.utils.process import kill_itself_when_parent_died

    # SGLang spawns its workers for CUDA's sake, and each would import it all again.
    multiprocessing.set_start_method("fork")
    multiprocessing.set_start_method = lambda method, force: None
    kill_itself_when_parent_died()
    load_plugins()
    run_server(prepare_server_args(sys.argv[1:]))
