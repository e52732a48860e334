"""Prints the time to first token, cold and warm."""

import contextlib
import time
from statistics import median

import pytest
from servers import BLOCK, Server, connector, prompt, stock_server

BLOCKS = 31
PROMPTS = 5


def first_token_ms(server, tokens, cached_blocks):
    start = time.perf_counter()
    answer = server.complete(tokens, max_tokens=1)
    elapsed = time.perf_counter() - start
    assert answer.cached_tokens == cached_blocks * BLOCK
    server.forget()
    return round(elapsed * 1000)


@pytest.mark.parametrize("kind", ["ours", "stock"])
def test_first_token(cluster, tmp_path, kind):
    cluster.start_master()
    cluster.start_node("1GB")
    with contextlib.ExitStack() as stack:
        if kind == "ours":
            server = Server(stack, connector(cluster.address))
        else:
            server = stock_server(stack, cluster.address, tmp_path)
        server.wait_until_ready()
        first_token_ms(server, prompt("warm-up", 2), 0)
        prompts = [prompt(seed, BLOCKS) for seed in range(PROMPTS)]
        for name, cached_blocks in ("cold", 0), ("warm", BLOCKS):
            times = [first_token_ms(server, tokens, cached_blocks) for tokens in prompts]
            print(f"\n{kind}, {name}: median {median(times)} ms of {times}")
