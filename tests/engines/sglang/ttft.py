"""Prints a CPU server's time to first token: cold, from the store, and from its own cache."""

import contextlib
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from servers import OUR_BACKEND, PAGE, Server, prompt

from support import Cluster

TOKENS, RUNS = 1024, 5

with contextlib.ExitStack() as stack:
    cluster = Cluster(stack)
    cluster.start_master()
    cluster.start_node("1GB")
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    config = {**OUR_BACKEND, "master": cluster.address}
    flags = f"--max-total-tokens={2 * TOKENS}", "--page-size=64"
    server = Server(stack, directory, "dynamic", config, *flags).wait()

    times = defaultdict(list)
    for seed in range(RUNS):
        for source in ("cold", "storage", "device"):
            if source != "device":
                server.forget()
            began = time.perf_counter()
            _, hits = server.generate(prompt(seed, TOKENS // PAGE), new_tokens=1)
            times[source].append(time.perf_counter() - began)
            assert hits == ({} if source == "cold" else {source: TOKENS})
    for source, seconds in times.items():
        print(source, *(f"{each * 1000:.0f}" for each in sorted(seconds)), "ms")
