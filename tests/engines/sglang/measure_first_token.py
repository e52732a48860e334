"""Prints the time to first token: cold, from the store, and from the server's own cache."""

import contextlib
import time
from collections import defaultdict
from statistics import median

import pytest
from servers import OUR_BACKEND, PAGE, Server, prompt

from support import CLI

TOKENS, PROMPTS = 1024, 3


@pytest.mark.parametrize("adapter", ["ours", "stock"])
def test_first_token(cluster, tmp_path, adapter):
    cluster.start_master()
    cluster.start_node("1GB")
    if adapter == "ours":
        backend, launcher = ("dynamic", {**OUR_BACKEND, "master": cluster.address}), ()
    else:
        config = {"master_server_address": cluster.address, "global_segment_size": 0}
        backend, launcher = ("mooncake", config), (*CLI, "run", "--")
    flags = f"--max-total-tokens={2 * TOKENS}", "--page-size=64"

    times = defaultdict(list)
    with contextlib.ExitStack() as stack:
        server = Server(stack, tmp_path, *backend, *flags, launcher=launcher).wait()
        server.generate(prompt("warm-up", 2))
        for seed in range(PROMPTS):
            for source in ("cold", "storage", "device"):
                if source != "device":
                    server.forget()
                began = time.perf_counter()
                _, hits = server.generate(prompt(seed, TOKENS // PAGE), new_tokens=1)
                times[source].append(round((time.perf_counter() - began) * 1000))
                assert hits == ({} if source == "cold" else {source: TOKENS})
    for source, each in times.items():
        print(f"\n{adapter}, {source}: median {median(each)} ms of {each}")
