"""vLLM's own MooncakeStoreConnector, unmodified, under `mooncake-go run`."""

import contextlib

from servers import BLOCK, prompt, stock_server, wait_until_shared


def test_another_server_loads_the_prefix_and_gives_the_same_output(cluster, tmp_path):
    master = cluster.start_master()
    cluster.start_node("256MB")
    tokens = prompt("stock", 20)
    with contextlib.ExitStack() as stack:
        writer, reader = (stock_server(stack, cluster.address, tmp_path) for _ in range(2))
        writer.wait_until_ready()
        cold = writer.complete(tokens)
        writer.forget()
        writer.stop()

        reader.wait_until_ready()
        warm = reader.complete(tokens)
        assert (cold.cached_tokens, warm.cached_tokens) == (0, 20 * BLOCK)
        warm.assert_matches(cold)

        reader.forget()
        master.kill()
        master.wait()
        assert reader.complete(prompt("no store", 2)).cached_tokens == 0
        cluster.start_master()
        wait_until_shared(reader, reader)
