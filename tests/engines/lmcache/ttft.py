"""Prints the time to the next token's logits, by computing a prompt and by retrieving its KV."""

import contextlib
import timeit

import torch
from harness import Prompt, make_engine

from support import Cluster, eventually

TOKENS, RUNS = 1024, 5

with contextlib.ExitStack() as stack:
    torch.set_num_threads(1)
    cluster, prompt = Cluster(stack), Prompt(TOKENS)
    cluster.start_master()
    cluster.start_node("1GB")
    loaded = torch.zeros_like(prompt.kv)
    make_engine(stack, cluster.address, prompt.kv, save_chunk_meta=False).store(prompt.tokens)
    reader = make_engine(stack, cluster.address, loaded, save_chunk_meta=False)
    assert eventually(lambda: reader.lookup(prompt.tokens) == TOKENS)

    def warm():
        assert reader.retrieve(prompt.tokens).all()
        prompt.logits_after(loaded)

    for name, run in {"cold": prompt.prefill, "warm": warm}.items():
        times = sorted(timeit.repeat(run, number=1, repeat=RUNS))
        print(name, *(f"{seconds * 1000:.0f}" for seconds in times), "ms")
