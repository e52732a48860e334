"""Workers move blocks between real tensors and a real store, bit for bit."""

import contextlib

import pytest
import torch

import mooncake_go as mg
from mooncake_go.engines.vllm._link import Link
from mooncake_go.engines.vllm._lookup import Finder
from mooncake_go.engines.vllm._messages import Load, Orders, Save
from mooncake_go.engines.vllm._runs import Run, runs_to_load, runs_to_save
from mooncake_go.engines.vllm._settings import Settings
from mooncake_go.engines.vllm._shard import Shard
from mooncake_go.engines.vllm._worker import Worker
from support import eventually

LAYERS, BLOCKS, HEADS, TOKENS, CONTENT = 3, 8, 2, 16, 128


def hashes(letters):
    return [letter.encode() * 32 for letter in letters]


def paged_cache(order="LBHNC", dtype=torch.bfloat16):
    """Returns random layers, each indexed as vLLM's are, which lie in memory in this order."""
    sizes = {"L": LAYERS, "B": BLOCKS, "H": HEADS, "N": TOKENS, "C": CONTENT * dtype.itemsize}
    memory = torch.randint(256, [sizes[axis] for axis in order], dtype=torch.uint8)
    return list(memory.permute([order.index(axis) for axis in "LBHNC"]).view(dtype))


def bits(layers):
    return torch.stack([layer.view(torch.uint8) for layer in layers])


@pytest.fixture
def settings(store):
    return Settings(master=store.master_address, blocks_per_object=4, timeout=60, lookup_timeout=60)


@pytest.fixture
def worker(settings):
    with contextlib.ExitStack() as stack:

        def make(layers, name="shard", is_owner=True):
            made = Worker(settings, Shard(name, is_owner, True), layers, TOKENS)
            return stack.enter_context(contextlib.closing(made))

        yield make


def save(worker, letters, block_ids):
    parts = [(Run(0, hashes(letters)), block_ids)]
    worker.end_step(Orders(saves=[Save(0, parts, mg.WorkloadHints(), None)]))
    assert eventually(lambda: worker.poll() or worker.take_report())


def load(worker, letters, block_ids):
    """Returns the blocks that failed."""
    worker.start_loads([Load("request", [(Run(0, hashes(letters)), block_ids)])])
    assert eventually(worker.poll) == {"request"}
    return worker.take_failed_blocks()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
@pytest.mark.parametrize("order", ["LBHNC", "LBNHC", "BLHNC", "LHBNC"])
def test_a_load_changes_only_its_blocks(worker, order, dtype):
    source, target = paged_cache(order, dtype), paged_cache(order, dtype)
    expected = bits(target)
    expected[:, [7, 2]] = bits(source)[:, [1, 5]]
    save(worker(source), "abcd", [6, 1, 5, 3])
    assert not load(worker(target), "abc", [7, 2])
    assert torch.equal(bits(target), expected)


def test_another_run_under_the_same_key_is_not_loaded(worker):
    target = paged_cache()
    before = bits(target)
    save(worker(paged_cache()), "abXY", [0, 1, 2, 3])
    assert load(worker(target), "abcd", [4, 5, 6]) == {4, 5, 6}
    assert torch.equal(bits(target), before)


def test_ranks_with_the_same_bytes_save_and_count_once(worker, store):
    owner, replica = worker(paged_cache()), worker(paged_cache(), is_owner=False)
    save(replica, "abcd", [0, 1, 2, 3])
    assert store.cache_stats().pool_tokens == 0
    save(owner, "abcd", [0, 1, 2, 3])
    for rank in replica, owner:
        assert not load(rank, "abcd", [4, 5, 6, 7])
        rank.close()  # which sends its counts
    assert eventually(lambda: store.cache_stats().hits) == 1
    assert store.cache_stats().hit_tokens == 4 * TOKENS


def test_a_lookup_finds_only_what_every_shard_has(worker, settings):
    save(worker(paged_cache(), "left"), "abcd", [0, 1, 2, 3])
    save(worker(paged_cache(), "right"), "abXY", [0, 1, 2, 3])
    with (
        contextlib.closing(Link(settings)) as link,
        contextlib.closing(Finder(link, settings)) as finder,
    ):

        def find(*shards):
            lookup = finder.start(shards, hashes("abcde"))
            assert eventually(lambda: not lookup.pending())
            return lookup.stored()

        assert find("left") == [Run(0, hashes("abcd"))]
        assert find("left", "right") == [Run(0, hashes("ab"))]
        assert find("absent", "left") == []


def test_loads_stop_at_a_gap_and_saves_fill_it():
    prompt = hashes("abcdefghijk")
    stored = [Run(0, hashes("ab")), Run(1, hashes("bc")), Run(8, hashes("ij"))]
    assert list(runs_to_load(stored, 1, 10)) == [(stored[0], 1), (stored[1], 2)]
    assert list(runs_to_load(stored, 8, 9)) == [(Run(8, hashes("i")), 8)]
    assert list(runs_to_save(stored, prompt, 4)) == [
        Run(3, hashes("d")),
        Run(4, hashes("efgh")),
        Run(10, hashes("k")),
    ]
