"""LMCache's MooncakestoreConnector, unmodified. These run under `mooncake-go run`."""

import contextlib
import functools

import pytest
import torch
from harness import CHUNK, Prompt, make_engine

from support import eventually

TOKENS = 3 * CHUNK + 20  # The last chunk is a partial one.

in_both_formats = pytest.mark.parametrize("save_chunk_meta", [False, True])


@pytest.fixture(scope="session")
def prompt():
    return Prompt(TOKENS)


@pytest.fixture
def engine():
    with contextlib.ExitStack() as stack:
        yield functools.partial(make_engine, stack)


@in_both_formats
def test_a_second_engine_gets_the_kv_bit_for_bit(engine, store, prompt, transport, save_chunk_meta):
    loaded = torch.zeros_like(prompt.kv)
    writer = engine(store.master_address, prompt.kv, save_chunk_meta=save_chunk_meta)
    reader = engine(store.master_address, loaded, save_chunk_meta=save_chunk_meta)
    assert reader.lookup(prompt.tokens) == 0

    writer.store(prompt.tokens)
    assert eventually(lambda: reader.lookup(prompt.tokens) == TOKENS)
    assert reader.lookup([*prompt.tokens[: 2 * CHUNK + 1], 0]) == 2 * CHUNK
    assert reader.retrieve(prompt.tokens).all()
    assert torch.equal(loaded.view(torch.uint8), prompt.kv.view(torch.uint8))
    assert torch.equal(prompt.logits_after(loaded), prompt.logits_after(prompt.kv))


def test_bytes_per_token_gives_token_counts(engine, store, prompt, monkeypatch):
    monkeypatch.setenv("MOONCAKE_GO_BYTES_PER_TOKEN", str(prompt.kv.nbytes // TOKENS))
    one = engine(store.master_address, prompt.kv.clone(), save_chunk_meta=False)
    one.store(prompt.tokens)
    assert eventually(lambda: store.cache_stats().pool_tokens == TOKENS)
    assert one.retrieve(prompt.tokens).all()
    assert eventually(lambda: store.cache_stats().hit_tokens == TOKENS)


@in_both_formats
def test_an_engine_outlives_the_master(engine, cluster, prompt, save_chunk_meta):
    master = cluster.start_master()
    cluster.start_node()
    one = engine(cluster.address, prompt.kv.clone(), save_chunk_meta=save_chunk_meta)
    master.kill()
    master.wait()
    one.store(prompt.tokens)
    assert one.lookup(prompt.tokens) == 0
    assert not one.retrieve(prompt.tokens).any()

    def is_cached():
        one.store(prompt.tokens)
        return eventually(lambda: one.lookup(prompt.tokens) == TOKENS, 1)

    cluster.start_master()
    assert eventually(is_cached)
    assert one.retrieve(prompt.tokens).all()


def test_an_engine_starts_without_a_master_and_misses(engine, cluster, prompt):
    one = engine(cluster.address, prompt.kv.clone())
    one.store(prompt.tokens)
    assert one.lookup(prompt.tokens) == 0
