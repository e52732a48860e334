"""What survives when the pool is full."""

import random

import pytest

import mooncake_go as mg
from support import KIB, LOOPBACK, eventually, hinted

BLOCK = bytes(4 * KIB)
BLOCKS = 400  # in the pool
SOFT_PIN = mg.SoftPinAction.ENABLE


@pytest.fixture
def small_pool(pool):
    return lambda **flags: pool(BLOCKS * len(BLOCK), **{"default_kv_lease_ttl": 1, **flags})


def write(store, name, count, config=None):
    keys = [f"{name}-{i}" for i in range(count)]
    for key in keys:
        assert store.put(key, BLOCK, config)
    return keys


def held(store, keys):
    """Counts by `stat`, which is not a use."""
    return sum(store.stat(key) is not None for key in keys)


@pytest.mark.parametrize("policy", ["density", "lru"])
def test_a_full_pool_takes_every_put_and_stays_full(small_pool, policy):
    store = small_pool(eviction_policy=policy)
    assert 0.97 * BLOCKS <= held(store, write(store, "flood", 3 * BLOCKS)) <= BLOCKS


def test_high_priority_survives_a_flood(small_pool):
    store = small_pool()
    high = write(store, "high", BLOCKS // 4, hinted(priority=1))
    write(store, "flood", 2 * BLOCKS)
    assert held(store, high) >= 0.9 * len(high)


def test_low_priority_goes_before_older_normal_data(small_pool):
    store = small_pool()
    older = write(store, "older", BLOCKS // 2)
    low = write(store, "low", BLOCKS // 4, hinted(priority=-1))
    write(store, "flood", BLOCKS * 45 // 100)
    assert held(store, older) == len(older)
    assert held(store, low) <= 0.2 * len(low)


def test_default_hints_and_no_hints_evict_alike(small_pool):
    def survivors(config):
        store = small_pool(eviction_high_watermark_ratio=1)
        rng = random.Random(4)
        for _ in range(4 * BLOCKS):
            store.put(f"{rng.randrange(3 * BLOCKS)}", BLOCK, config)
        return {key for key in map(str, range(3 * BLOCKS)) if store.stat(key)}

    assert survivors(None) == survivors(hinted())


def test_a_released_session_goes_first_unless_it_is_hit(small_pool):
    store = small_pool()
    older = write(store, "older", BLOCKS // 2)
    shared, *private = write(store, "chat", BLOCKS // 4, hinted("chat"))
    assert store.release_session("chat") == BLOCKS // 4
    assert store.release_session("unknown") == 0
    assert store.get(shared) == BLOCK
    write(store, "flood", BLOCKS * 45 // 100)
    assert held(store, [shared, *older]) == 1 + len(older)
    assert held(store, private) <= 0.2 * len(private)


def test_pins_and_leases_outlast_a_flood(small_pool):
    store = small_pool(default_kv_lease_ttl="10m", eviction_policy="lru")
    store.put("hard", BLOCK, mg.ReplicateConfig(with_hard_pin=True))
    store.put("soft", BLOCK, mg.ReplicateConfig(soft_pin_action=SOFT_PIN))
    store.put("lapsed", BLOCK, mg.ReplicateConfig(soft_pin_action=SOFT_PIN, soft_pin_ttl_ms=1))
    store.batch_put(["leased", "plain"], [BLOCK, BLOCK])
    assert store.exists("leased")
    assert eventually(lambda: not store.stat("lapsed").soft_pinned)
    write(store, "flood", 2 * BLOCKS)
    assert store.stat("hard").hard_pinned
    assert store.stat("soft").soft_pinned
    assert held(store, ["leased"]) == 1
    assert held(store, ["lapsed", "plain"]) == 0


def test_an_upsert_keeps_a_soft_pin_unless_told(store):
    store.put("key", b"1", mg.ReplicateConfig(soft_pin_action=SOFT_PIN))
    store.upsert("key", b"2")
    assert store.stat("key").soft_pinned
    store.upsert("key", b"3", mg.ReplicateConfig(soft_pin_action=mg.SoftPinAction.DISABLE))
    assert not store.stat("key").soft_pinned


def test_soft_pins_yield_when_nothing_else_can(small_pool):
    store = small_pool()
    pinned = write(store, "pinned", 2 * BLOCKS, mg.ReplicateConfig(soft_pin_action=SOFT_PIN))
    assert 0 < held(store, pinned) <= BLOCKS


@pytest.mark.parametrize(
    "config", [mg.ReplicateConfig(with_hard_pin=True), mg.ReplicateConfig(soft_pin_action=SOFT_PIN)]
)
def test_a_pool_of_firm_pins_refuses_puts(small_pool, config):
    store = small_pool(allow_evict_soft_pinned_objects=False)
    with pytest.raises(mg.NoSpaceError):
        write(store, "pinned", BLOCKS + 1, config)
    assert store.get("pinned-0") == BLOCK


def test_a_group_is_evicted_as_a_unit(small_pool):
    store = small_pool()
    groups = [[f"{group}-{member}" for member in range(5)] for group in range(BLOCKS // 2)]
    for group, keys in enumerate(groups):
        store.batch_put(keys, [BLOCK] * 5, mg.ReplicateConfig(group_ids=[f"{group}"] * 5))
    assert eventually(lambda: {held(store, keys) for keys in groups} == {0, 5})


def test_a_lease_covers_the_group(small_pool):
    store = small_pool(default_kv_lease_ttl="10m", eviction_policy="lru")
    store.batch_put(["k", "v"], [BLOCK] * 2, mg.ReplicateConfig(group_ids=["page"] * 2))
    assert store.exists("k")
    write(store, "flood", 2 * BLOCKS)
    assert held(store, ["k", "v"]) == 2


def test_tenants_are_namespaces(store):
    with mg.Store(store.master_address, tenant="other", host=LOOPBACK) as other:
        assert store.put("key", b"ours")
        assert other.put("key", b"theirs")
        assert other.get("key") == b"theirs"
        assert other.remove_all() == 1
        assert (store.get("key"), other.get("key")) == (b"ours", None)


def test_a_quota_evicts_only_its_tenant(small_pool):
    store = small_pool(tenant_quotas=f"capped={50 * len(BLOCK)}")
    ours = write(store, "ours", 100)
    with mg.Store(store.master_address, tenant="capped") as capped:
        assert 45 <= held(capped, write(capped, "flood", 2 * BLOCKS)) <= 50
        with pytest.raises(mg.QuotaError) as raised:
            capped.put("huge", BLOCK * 51)
    assert raised.value.code == -1700
    assert held(store, ours) == 100
