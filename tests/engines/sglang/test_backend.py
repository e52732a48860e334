"""Backends from SGLang's factory, on its host pools."""

import itertools
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from ranks import ALL, HASHES, PAGE, PAGES, Pool, as_latent, make_backend, same_bits
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolName, PoolTransfer
from sglang.srt.mem_cache.memory_pool_host import LogicalHostPool

import mooncake_go as mg
from support import LOOPBACK, eventually, freeze, metric

ADAPTERS = ["ours", "stock"]
NONE = [False] * PAGES
TOKENS = PAGES * PAGE


def stats_after(rank):
    """Returns the cluster's figures, with all of this rank's calls in them."""
    return rank.backend._connection.store.cache_stats()


def key(rank, page, pool="kv"):
    backend = rank.backend
    return backend._pools[pool].layout.own.key(backend._namespace.current(), HASHES[page])


def stat(store, rank, page):
    return store.stat(key(rank, page))


@pytest.mark.parametrize(
    ("adapter", "attention", "layout"),
    [
        *itertools.product(ADAPTERS, ["mha"], ["page_first", "page_first_direct", "page_head"]),
        *itertools.product(ADAPTERS, ["mla"], ["page_first", "page_first_direct", "layer_first"]),
        ("ours", "mha", "layer_first"),  # which the stock adapter refuses
    ],
)
def test_round_trip(rank, kv, transport, adapter, attention, layout):
    kv = as_latent(kv) if attention == "mla" else kv
    writer, reader = rank(kv, layout, adapter=adapter), rank(kv, layout, adapter=adapter)
    assert reader.finds() == 0
    assert reader.read() == NONE
    assert writer.write() == writer.write() == ALL
    assert reader.finds() == PAGES
    assert reader.read() == ALL
    assert reader.holds_the_kv()


def test_a_gap_ends_the_prefix(rank, kv):
    one = rank(kv)
    one.write(slice(0, 2))
    one.write(slice(3, None))
    assert one.finds() == 2
    assert one.read() == [True, True, False, True, True, True]
    assert [one.backend.exists(page_hash) for page_hash in HASHES[1:3]] == [True, False]


def test_pages_on_ssd_return_to_memory_once_they_are_found(rank_of, cluster, kv, tmp_path):
    cluster.start_master("--default_kv_lease_ttl=1ms")
    cluster.start_node("64MB", f"--ssd_path={tmp_path}")
    one, store = rank_of(cluster.address, kv), cluster.store()
    assert one.write() == ALL
    store.put("filler", bytes(64 << 20))
    store.remove("filler")

    def nearest_tiers():
        return {stat(store, one, page).replicas[0].tier for page in range(PAGES)}

    assert nearest_tiers() == {"ssd"}
    assert one.finds() == PAGES
    assert eventually(lambda: nearest_tiers() == {"memory"})
    assert one.read() == ALL


def test_keys_separate_whatever_changes_the_bytes(rank, kv):
    two = {"tp_size": 2, "pp_size": 2, "attn_cp_size": 2}
    assert rank(kv, **two).write() == ALL
    assert rank(kv, **two, dp_rank=1).finds() == PAGES
    changes = [
        {"model_name": "another"},
        {"settings": {"key_prefix": "tuned/"}},
        {"layout": "page_first_direct"},
        *({name: 1} for name in ("tp_rank", "pp_rank", "attn_cp_rank")),
        *({name: 4} for name in two),
    ]
    assert [change for change in changes if rank(kv, **two | change).finds()] == []
    assert rank(kv.half(), **two).finds() == 0
    assert rank(kv[:, :15], **two).finds() == 0


def test_a_page_is_one_group_and_counts_its_tokens_once(rank, store, kv):
    ranks = [rank(kv[..., [n], :], tp_rank=n, tp_size=3) for n in range(3)]
    for one in ranks:
        assert one.write() == one.read() == ALL
        one.backend.report_request(100, gpu=10, host=20, store=30)
        stats = stats_after(one)
    assert (stats.pool_tokens, stats.hit_tokens, stats.requests) == (TOKENS, TOKENS, 1)
    assert stats.token_hit_rate_by_level == {"gpu": 0.1, "host": 0.2, "store": 0.3}
    groups = [{stat(store, one, page).group_id for one in ranks} for page in range(PAGES)]
    assert len(set.union(*groups)) == sum(map(len, groups)) == PAGES


def test_mla_ranks_share_objects_and_one_counts(rank, kv):
    assert rank(as_latent(kv)).write() == ALL
    for n in range(4):
        reader = rank(as_latent(kv), tp_rank=n, tp_size=4)
        assert reader.read() == ALL
        assert reader.holds_the_kv()
        stats = stats_after(reader)
    assert (stats.pool_tokens, stats.hit_tokens, stats.hits) == (TOKENS, TOKENS, PAGES)


@pytest.mark.parametrize(("writers", "readers"), [(1, 6), (6, 1), (2, 3), (3, 2), (2, 2)])
def test_split_heads_cross_tp_sizes(rank, kv, transport, writers, readers):
    six_heads = torch.cat(kv.chunk(2, dim=1), dim=4)

    def server(size):
        parts = enumerate(six_heads.chunk(size, dim=4))
        return [rank(own, "page_head", tp_rank=n, tp_size=size, tp_lcm_size=6) for n, own in parts]

    for writer in server(writers):
        assert writer.write() == ALL
    for reader in server(readers):
        assert reader.finds() == PAGES
        assert reader.read() == ALL
        assert reader.holds_the_kv()
        stats = stats_after(reader)
    assert stats.pool_tokens == TOKENS
    assert TOKENS - PAGES * readers < stats.hit_tokens <= TOKENS + PAGES * readers  # rounding


def test_a_rank_moves_only_its_heads_of_a_larger_object(rank, kv):
    rank(kv, "page_head", tp_lcm_size=3).write()
    reader = rank(kv[..., [1], :], "page_head", tp_rank=1, tp_size=3, tp_lcm_size=3)
    assert reader.read() == ALL
    text = reader.backend._connection.store.metrics()
    assert metric(text, "mooncake_client_ranged_object_bytes_total") == kv.nbytes
    assert metric(text, "mooncake_client_ranged_bytes_total") == kv.nbytes / 3


def test_split_heads_need_every_shard(rank, kv):
    for n, pages in enumerate([PAGES, 2, PAGES]):
        rank(kv[..., [n], :], "page_head", tp_rank=n, tp_size=3, tp_lcm_size=3).write(slice(pages))
    reader = rank(kv, "page_head", tp_lcm_size=3)
    assert reader.finds() == 2
    assert reader.read() == [True, True, False, False, False, False]


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize(
    ("policy", "stored", "prefixes"),
    [
        ({"hit_policy": PoolHitPolicy.ALL_PAGES}, [0, 1, 2, 4], [1, 2, 3]),
        ({"hit_policy": PoolHitPolicy.TRAILING_PAGES, "keys": ["", ""]}, [0, 2, 3, 5], [1, 4]),
        ({"hit_policy": PoolHitPolicy.TRAILING_PAGES}, [1, 4, 5], [2, 5]),
        ({"hit_policy": PoolHitPolicy.BLOCK_GROUPS, "block_pages": 2}, [1, 3, 5], [2, 4]),
    ],
)
def test_a_side_pool_limits_the_prefix(rank, kv, policy, stored, prefixes, adapter):
    full, window = kv[:, :20], kv[:, 20:]
    writer, reader = rank(full, adapter=adapter), rank(full, adapter=adapter)
    source, target = writer.add_pool(PoolName.SWA, window), reader.add_pool(PoolName.SWA, window)
    writer.write(slice(5))
    source.fill(window)
    for page in stored:
        pages = slice(page, page + 1)
        assert writer.backend.batch_set_v2([source.transfer("swa", pages)]) == {"swa": [True]}

    found = reader.backend.batch_exists_v2(HASHES, [PoolTransfer("swa", **policy)])
    assert (found.kv_hit_pages, found.restorable_prefix_pages) == (prefixes[-1], prefixes)
    assert found.extra_pool_hit_pages == {"kv": 5, "swa": prefixes[-1]}
    read = reader.backend.batch_get_v2([target.transfer("swa")])
    assert read == {"swa": [page in stored for page in range(PAGES)]}
    assert same_bits(target.contents()[:, :, stored], window[:, :, stored].contiguous())


def test_an_mha_draft_of_an_mla_model_is_kept_by_rank(rank, kv):
    first, second = (rank(as_latent(kv), tp_rank=n, tp_size=2) for n in range(2))
    drafts = [
        one.add_pool(PoolName.DRAFT, kv).fill(kv).transfer("draft") for one in (first, second)
    ]
    first.write()
    first.backend.batch_set_v2(drafts[:1])
    assert first.backend.batch_exists_v2(HASHES, drafts[:1]).kv_hit_pages == PAGES
    assert second.backend.batch_exists_v2(HASHES, drafts[1:]).kv_hit_pages == 0
    assert stats_after(first).pool_tokens == TOKENS


def test_side_pools_alone_decide_when_the_kv_pool_is_logical(store, kv):
    backend = make_backend(store.master_address, LogicalHostPool(TOKENS, PAGE))
    pool = Pool(kv).fill(kv)
    backend.register_mem_host_pool_v2(pool.host, PoolName.SWA)
    assert backend.batch_set_v1(HASHES, torch.arange(TOKENS)) == ALL
    backend.batch_set_v2([pool.transfer("swa", slice(4))])
    assert backend.batch_exists_v2(HASHES, [PoolTransfer("swa")]).kv_hit_pages == 4
    backend.close()


def test_hints_come_from_the_config(rank, store, kv):
    one = rank(kv, settings={"session_id": "batch-job", "retention_priority": -1})
    one.write()
    assert stat(store, one, 0).workload_hints == mg.WorkloadHints("batch-job", -1)


def test_get_stats_gives_each_transfer_once(rank, kv):
    one = rank(kv)
    one.write(slice(4))
    one.read()
    stats = one.backend.get_stats()
    assert stats.backup_pgs == stats.prefetch_pgs == [4]
    assert min(stats.backup_bandwidth + stats.prefetch_bandwidth) > 0
    assert one.backend.get_stats().backup_pgs == []


def test_clear_removes_this_servers_pages_and_no_others(rank, kv):
    # As a pattern, the first prefix would match the others and not itself.
    prefixes = "v1.0+ é|", "v1x00 é", ""
    ours, *others = ranks = [rank(kv, settings={"key_prefix": prefix}) for prefix in prefixes]
    for one in ranks:
        one.write()
        assert one.finds() == PAGES  # which leases them
    ours.backend.clear()
    assert ours.finds() == 0
    assert [other.finds() for other in others] == [PAGES, PAGES]


def test_clear_can_be_turned_off(rank, kv):
    one = rank(kv, settings={"clear_on_reset": False})
    one.write()
    one.backend.clear()
    assert one.finds() == PAGES


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"interface_v1": 0}, "interface_v1"),
        ({"segment_size": "plenty"}, "plenty"),
        ({"retention_priority": "high"}, "retention_priority"),
        ({"session_id": "x" * 2000}, "session_id"),
        ({"replica_num": 0}, "replica_num"),
    ],
)
def test_a_bad_setting_stops_the_start(rank, kv, settings, cause):
    with pytest.raises(ValueError, match=cause):
        rank(kv, settings=settings)


def test_only_unknown_settings_are_pointed_out(rank, kv, caplog):
    one = rank(kv, settings={"replicas_num": 2, "allocator": "shm", "key_prefix": 7})
    assert one.write() == ALL
    assert key(one, 0).startswith("7sglang/")
    (warning,) = (record.getMessage() for record in caplog.records if record.name == "mooncake_go")
    assert warning == "Ignoring unknown settings: 'replicas_num' (did you mean 'replica_num'?)"


def test_ranks_lend_memory_and_disks_and_write_replicas(rank, store, kv, tmp_path):
    lent = {"segment_size": "64MB", "host": LOOPBACK, "ssd_path": str(tmp_path), "replica_num": 3}
    rank(kv, settings=lent, tp_size=2)
    second = rank(kv, settings=lent, tp_rank=1, tp_size=2, dp_rank=3)
    assert {path.name for path in tmp_path.iterdir()} == {"dp0-pp0-cp0-tp0", "dp3-pp0-cp0-tp1"}
    assert second.write() == ALL
    assert [replica.tier for replica in stat(store, second, 0).replicas].count("memory") == 3


def test_a_bad_call_is_a_miss(rank, kv, caplog):
    one = rank(kv)
    assert one.backend.batch_set_v1(HASHES, one.pool.slots(slice(2))) == NONE
    assert one.backend.batch_get_v2([one.pool.transfer("unknown")]) == {"unknown": NONE}
    assert caplog.text.count("Giving up") == 2
    one.backend.close()
    assert one.write() == one.read() == NONE


def test_a_refused_write_is_explained_once(rank_of, pool, kv, caplog):
    one = rank_of(pool(segment_size=0).master_address, kv)
    assert one.write() == one.write() == NONE
    assert caplog.text.count("A call to the store failed") == 1


def test_a_store_that_starts_late_is_picked_up(rank_of, cluster, kv, caplog):
    one = rank_of(cluster.address, kv, settings={"segment_size": "64MB", "host": "127.0.0.1"})
    assert one.write() == one.read() == NONE
    assert one.finds() == 0
    one.backend.report_request(100, gpu=0, host=0, store=0)
    with pytest.raises(mg.UnreachableError):
        one.backend.clear()
    assert caplog.text.count("Serving without the store") == 1

    cluster.start_master()
    assert eventually(lambda: one.write() == ALL)


def test_a_frozen_store_gives_misses_until_it_thaws(rank_of, cluster, kv):
    master = cluster.start_master()
    cluster.start_node()
    assert rank_of(cluster.address, kv).write() == ALL
    reader = rank_of(cluster.address, kv, settings={"timeout": 1})
    freeze(master)
    assert eventually(lambda: reader.finds() == 0)
    master.send_signal(signal.SIGCONT)
    assert eventually(lambda: reader.read() == ALL)
    assert reader.holds_the_kv()


def test_a_stalled_pool_does_not_hold_up_another(rank_of, cluster, kv, monkeypatch):
    monkeypatch.setenv("MC_FORCE_TCP", "1")  # Shared memory needs no help from a node.
    cluster.start_master()
    node = cluster.start_node()
    one, store = rank_of(cluster.address, kv), cluster.store()
    stalled, live = one.add_pool("indexer", kv).fill(kv), one.add_pool("swa", kv)
    assert one.backend.batch_set_v2([stalled.transfer("indexer")]) == {"indexer": ALL}
    there = mg.ReplicateConfig(preferred_segment=cluster.store(segment_size="64MB").name)
    for page in range(PAGES):
        store.put(key(one, page, "swa"), store.get(key(one, page, "indexer")), there)

    freeze(node)
    with ThreadPoolExecutor() as threads:
        transfers = [stalled.transfer("indexer"), live.transfer("swa")]
        read = threads.submit(one.backend.batch_get_v2, transfers)
        assert eventually(lambda: same_bits(live.contents(), kv.contiguous()))
        assert not read.done()
        node.send_signal(signal.SIGCONT)
        assert read.result() == {"indexer": ALL, "swa": ALL}


def test_threads_call_at_once_and_closing_ends_their_calls(rank_of, cluster, kv):
    master = cluster.start_master()
    cluster.start_node()
    one = rank_of(cluster.address, kv, settings={"timeout": 3600})
    assert one.write() == ALL
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: one.finds(), range(200))) == {PAGES}
        freeze(master)
        lookups = [threads.submit(one.finds) for _ in range(4)]
        assert eventually(lambda: all(lookup.running() or lookup.done() for lookup in lookups))
        one.backend.close()
        assert [lookup.result() for lookup in lookups] == [0] * 4
