"""Two vLLM servers share a store through our connector."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from operator import truediv
from statistics import mean
from types import SimpleNamespace

import pytest
from servers import (
    BLOCK,
    BLOCK_BYTES,
    Server,
    connector,
    prompt,
    rewrite,
    stored_keys,
    wait_until_shared,
)

from support import Cluster, eventually, freeze, http_get, metric

OBJECT = 10  # blocks


@pytest.fixture(scope="module")
def site(templates):
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack)
        site = SimpleNamespace(cluster=cluster, master=cluster.start_master())
        site.node = cluster.start_node("1GB")
        site.store = cluster.store()
        # The timeouts are long so that a busy machine causes no misses.
        settings = {"blocks_per_object": OBJECT, "timeout": 30, "lookup_timeout": 30}
        transfer = connector(cluster.address, normal_priority=0, **settings)
        site.servers = [
            Server(stack, transfer, "--scheduling-policy=priority", template=template)
            for template in templates
        ]
        site.writer, site.reader = site.servers
        for server in site.servers:
            server.wait_until_ready()
        yield site


def save(site, tokens, **fields):
    answer = site.writer.complete(tokens, **fields)
    site.writer.forget()
    return answer


def save_new_keys(site, tokens, **fields):
    """Also returns the keys that the save added."""
    site.reader.forget()
    site.writer.forget()
    before = stored_keys(site.cluster)
    return save(site, tokens, **fields), stored_keys(site.cluster) - before


def loaded_tokens(site):
    return sum(server.counter("load_bytes") for server in site.servers) / BLOCK_BYTES * BLOCK


def settled_stats(site):
    """Returns the store's statistics, once the servers' reports have all reached it."""
    requests = sum(len(server.prompt_tokens) for server in site.servers)

    def counts():
        stats = site.store.cache_stats()
        return stats.requests, stats.hit_tokens

    expected = (requests, loaded_tokens(site))
    assert eventually(lambda: counts() == expected), (counts(), expected)
    return site.store.cache_stats()


def bytes_read(site):
    settled_stats(site)
    text = http_get(site.cluster.http_address, "/metrics")[1]
    return metric(text, "mooncake_client_read_bytes_total")


def test_another_server_loads_the_prefix_and_gives_the_same_output(site):
    tokens = prompt("long", 22)
    cold = save(site, tokens)
    warm = site.reader.complete(tokens)
    assert (cold.cached_tokens, warm.cached_tokens) == (0, 22 * BLOCK)
    warm.assert_matches(cold)


def test_a_half_shared_prompt_moves_half_of_the_object(site):
    whole = prompt("whole", OBJECT)
    half = whole[: 5 * BLOCK] + prompt("other half", 5)
    save(site, whole)
    loaded, read = site.reader.counter("load_bytes"), bytes_read(site)

    answer = site.reader.complete(half, session_id="half")
    site.reader.forget()

    assert answer.cached_tokens == 5 * BLOCK
    assert site.reader.counter("load_bytes") - loaded == 5 * BLOCK_BYTES
    assert bytes_read(site) - read == 5 * BLOCK_BYTES
    assert site.store.session_stats("half").bytes_written == 5 * BLOCK_BYTES
    answer.assert_matches(site.writer.compute(half))

    # Now the prompt lies in two objects: the first's head, and the branch.
    branched = site.writer.complete(half)
    assert branched.cached_tokens == OBJECT * BLOCK
    branched.assert_matches(answer)


def test_blocks_that_vllm_has_are_not_loaded(site):
    tokens = prompt("partly local", 8)
    cold = save(site, tokens)
    site.reader.complete(tokens[: 3 * BLOCK + 1])
    loaded = site.reader.counter("load_bytes")
    site.reader.complete(tokens).assert_matches(cold)
    assert site.reader.counter("load_bytes") - loaded == 5 * BLOCK_BYTES


def test_a_prompt_of_whole_blocks_computes_its_last(site):
    tokens = prompt("aligned", 3)[: 3 * BLOCK]
    cold = save(site, tokens)
    warm = site.reader.complete(tokens)
    assert warm.cached_tokens == 2 * BLOCK
    warm.assert_matches(cold)


def test_the_next_turn_loads_the_answer_too(site):
    question = prompt("first turn", 1)
    answer = save(site, question, max_tokens=BLOCK)
    tokens = question + answer.tokens + prompt("second turn", 0)
    warm = site.reader.complete(tokens)
    assert warm.cached_tokens == 2 * BLOCK
    warm.assert_matches(site.writer.compute(tokens))


def test_a_request_for_the_prompts_logprobs_loads_nothing(site):
    tokens = prompt("scored", 2)
    cold = save(site, tokens)
    scored = site.reader.complete(tokens, prompt_logprobs=0)
    assert scored.cached_tokens == 0
    scored.assert_matches(cold)


def test_a_cache_salt_keeps_prompts_apart(site):
    tokens = prompt("salted", 2)
    save(site, tokens, cache_salt="ours")
    hits = [site.reader.complete(tokens, cache_salt=s).cached_tokens for s in (None, "x", "ours")]
    assert hits == [0, 0, 2 * BLOCK]


def test_the_stores_statistics_agree_with_the_requests(site):
    tokens = prompt("counted", 12)
    site.reader.forget()
    pool_tokens = site.store.cache_stats().pool_tokens
    save(site, tokens, session_id="first")
    site.reader.complete(tokens, session_id="second")  # from the store
    site.reader.complete(tokens, session_id="second")  # from vLLM's own cache

    stats = settled_stats(site)
    prompts = site.writer.prompt_tokens + site.reader.prompt_tokens
    cached = site.writer.cached_tokens + site.reader.cached_tokens
    loaded = loaded_tokens(site)
    assert stats.pool_tokens - pool_tokens == 12 * BLOCK
    assert stats.token_hit_rate_by_level == pytest.approx(
        {"gpu": (sum(cached) - loaded) / sum(prompts), "host": 0, "store": loaded / sum(prompts)}
    )
    assert stats.request_hit_rate == pytest.approx(mean(map(truediv, cached, prompts)))

    first, second = site.store.session_stats("first"), site.store.session_stats("second")
    assert (first.objects, first.objects_written, second.objects_written) == (2, 2, 0)
    assert first.bytes == 12 * BLOCK_BYTES
    assert first.hits >= 2


@pytest.mark.parametrize(
    ("fields", "retention"),
    [
        ({}, 0),
        ({"priority": -7}, 1),
        ({"priority": 7}, -1),
        ({"priority": 7, "kv_transfer_params": {"retention_priority": 3}}, 3),
        ({"kv_transfer_params": {"retention_priority": "high"}, "session_id": "s" * 2000}, 0),
    ],
)
def test_priority_is_translated(site, fields, retention):
    _, (key,) = save_new_keys(site, prompt(str(fields), 1), **fields)
    assert site.store.stat(key).workload_hints.retention_priority == retention


@pytest.mark.parametrize(("damaged", "blocks"), [(0, OBJECT), (1, 2)], ids=["head", "tail"])
def test_blocks_that_fail_to_load_are_recomputed(site, damaged, blocks):
    tokens = prompt(f"damaged {damaged}", OBJECT + 2)
    cold, keys = save_new_keys(site, tokens)
    key = sorted(keys, key=lambda key: -site.store.stat(key).size)[damaged]
    rewrite(site.store, [key], lambda value: value[:4096])
    failed = site.reader.counter("load_failed_blocks")

    site.reader.complete(tokens).assert_matches(cold)

    assert site.reader.counter("load_failed_blocks") - failed == blocks


def test_resetting_the_external_cache_removes_only_this_models_kv(site):
    site.reader.forget()  # or an earlier test's save could land after the reset
    tokens = prompt("reset", 1)
    save(site, tokens)
    others = {"vllm/another-model/kv", "checkpoint"}
    for key in others:
        site.store.put(key, b"not ours")
    assert site.writer.post("/reset_prefix_cache?reset_external=true")["success"]
    assert stored_keys(site.cluster) == others
    assert site.reader.complete(tokens).cached_tokens == 0


def test_pausing_for_new_weights_leaves_no_old_kv(site):
    tokens = prompt("old weights", 4)
    site.writer.complete(tokens, max_tokens=1)  # whose save may be under way
    site.writer.post("/pause")
    site.writer.post("/resume")
    assert site.reader.complete(tokens).cached_tokens == 0


# These lose reports, so they come after the tests that count.


def test_a_stalled_store_fails_no_request(site):
    tokens = prompt("stalled", 2)
    cold = save(site, tokens)
    freeze(site.master)
    try:
        answer = site.reader.complete(tokens)
    finally:
        site.master.send_signal(signal.SIGCONT)
    assert answer.cached_tokens == 0
    answer.assert_matches(cold)
    wait_until_shared(site.writer, site.reader)


def test_killing_the_master_midway_fails_no_request(site):
    prompts = [prompt(f"killed {number}", 3) for number in range(6)]
    cold = [save(site, tokens) for tokens in prompts]

    with ThreadPoolExecutor(2) as clients:
        answers = clients.map(site.reader.complete, prompts)
        first = next(answers)
        site.master.kill()
        site.master.wait()
        answers = [first, *answers]
    assert first.cached_tokens == 3 * BLOCK
    for answer, expected in zip(answers, cold, strict=True):
        answer.assert_matches(expected)
    site.writer.complete(prompts[0]).assert_matches(cold[0])

    site.master = site.cluster.start_master()
    wait_until_shared(site.writer, site.reader)
    wait_until_shared(site.reader, site.writer)
