import dataclasses
import json

import pytest

import mooncake_go as mg
from support import KIB, LOOPBACK, MIB, eventually, hinted, http_get


def tokens(*counts, **fields):
    return mg.ReplicateConfig(token_counts=counts, **fields)


def test_rates_without_data_are_none(store):
    stats = store.cache_stats()
    assert (stats.request_hit_rate, stats.token_hit_rate) == (None, None)
    assert stats.token_hit_rate_by_level == {"gpu": None, "host": None, "store": None}
    assert (stats.pool_tokens, stats.gets, stats.requests) == (0, 0, 0)


def test_seventy_hits_and_thirty_misses(store):
    keys = [f"key-{i}" for i in range(100)]
    store.batch_put(keys[:70], [b"x"] * 70)
    store.batch_put(keys[:70], [b"x"] * 70)  # A writer's duplicate check is not a hit.
    store.stat(keys[0])
    store.batch_exists(keys[60:])
    store.batch_get(keys)
    stats = store.cache_stats()
    assert (stats.gets, stats.hits, stats.lookups, stats.lookup_hits) == (100, 70, 40, 10)
    assert stats.hits_by_tier == {"memory": 70, "ssd": 0, "dfs": 0}
    served = json.loads(http_get(store.http_address, "/api/v1/cache_stats")[1])
    assert served == dataclasses.asdict(stats)


def test_half_an_object_hits_half_its_tokens(store):
    store.put("prefix", bytes(32 * 1280), tokens(1280))
    store.get("prefix", [(layer * 1280, 640) for layer in range(32)])
    assert store.cache_stats().hit_tokens == 640


def test_pool_tokens_ignore_replicas_and_fall_on_removal(store):
    with mg.Store(store.master_address, segment_size=MIB, host=LOOPBACK):
        store.batch_put(["a", "b"], [b"x", b"y"], tokens(100, 20, replica_num=2))
        assert store.cache_stats().pool_tokens == 120
        store.remove("a")
        assert store.cache_stats().pool_tokens == 20
        store.remove_all()
        assert eventually(lambda: store.cache_stats().pool_tokens == 0)


def test_figures_follow_eviction(pool):
    store = pool(MIB)
    keys = [f"key-{i}" for i in range(48)]
    for key in keys:
        store.put(key, bytes(64 * KIB), hinted("chat", token_counts=[10]))

    def agree():
        held = sum(store.stat(key) is not None for key in keys)
        session = store.session_stats("chat")
        figures = store.cache_stats().pool_tokens, session.objects, session.evictions
        return held <= 16 and figures == (10 * held, held, 48 - held)

    assert eventually(agree)


def test_unlabelled_writes_use_bytes_per_token(pool, monkeypatch):
    store = pool(bytes_per_token=100)
    store.put("master's", bytes(1000))
    monkeypatch.setenv("MOONCAKE_GO_BYTES_PER_TOKEN", "10")
    with mg.Store(store.master_address) as other:
        other.put("client's", bytes(1000))
        other.put("shard", bytes(1000), tokens(0))
    assert [store.stat(key).tokens for key in ("master's", "client's", "shard")] == [10, 100, 0]


def test_request_rates(store):
    store.report_request(100, gpu_hit_tokens=50, host_hit_tokens=30, store_hit_tokens=20)
    store.report_request(900)
    stats = store.cache_stats()
    assert (stats.requests, stats.request_hit_rate, stats.token_hit_rate) == (2, 0.5, 0.1)
    assert stats.token_hit_rate_by_level == pytest.approx(
        {"gpu": 0.05, "host": 0.03, "store": 0.02}
    )


def test_session_stats(store):
    store.batch_put(["a", "b"], [bytes(100), bytes(50)], hinted("chat-17"))
    store.remove("b")
    store.get("a")
    assert store.session_stats("chat-17") == mg.SessionStats(
        session_id="chat-17",
        tenant="default",
        objects=1,
        bytes=100,
        objects_written=2,
        bytes_written=150,
        hits=1,
        evictions=0,
    )
    assert store.session_stats("unknown").objects_written == 0
    listed = json.loads(http_get(store.http_address, "/api/v1/sessions?top=5")[1])["sessions"]
    assert [session["session_id"] for session in listed] == ["chat-17"]
    assert "chat-17" not in http_get(store.http_address, "/metrics")[1] + store.metrics()
