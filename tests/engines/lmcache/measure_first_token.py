"""Prints the time to the next token's logits, by computing a prompt and by retrieving its KV."""

import contextlib
import timeit
from statistics import median

import torch
from harness import Prompt, make_engine

from support import eventually

TOKENS, RUNS = 1024, 3


def test_first_token(cluster):
    torch.set_num_threads(1)
    cluster.start_master()
    cluster.start_node("1GB")
    prompt = Prompt(TOKENS)
    loaded = torch.zeros_like(prompt.kv)
    with contextlib.ExitStack() as stack:
        make_engine(stack, cluster.address, prompt.kv, save_chunk_meta=False).store(prompt.tokens)
        reader = make_engine(stack, cluster.address, loaded, save_chunk_meta=False)
        assert eventually(lambda: reader.lookup(prompt.tokens) == TOKENS)

        def warm():
            assert reader.retrieve(prompt.tokens).all()
            prompt.logits_after(loaded)

        for name, run in {"cold": prompt.prefill, "warm": warm}.items():
            times = [round(each * 1000) for each in timeit.repeat(run, number=1, repeat=RUNS)]
            print(f"\n{name}: median {median(times)} ms of {times}")
