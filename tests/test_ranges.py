import random

import pytest

from support import KIB, MIB, eventually, http_get, metric

PART = 64 * KIB  # Checksums cover parts of this size, so their edges deserve attention.


def sliced(value, ranges):
    return value if ranges is None else b"".join(value[at : at + size] for at, size in ranges)


def random_ranges(rng, size):
    def number():
        near_an_edge = max(0, rng.randrange(size // PART + 2) * PART + rng.randint(-1, 1))
        return rng.choice([0, 1, size, rng.randrange(size), near_an_edge, 2**63 - 1])

    return None if rng.random() < 0.1 else [(number(), number()) for _ in range(rng.randrange(7))]


def check_ranges_against_slicing(store, values):
    rng = random.Random(2)
    for _ in range(150):
        keys = rng.choices(list(values), k=rng.randint(1, 4))
        ranges = [random_ranges(rng, len(values[key])) for key in keys]
        expected = [sliced(values[key], some) for key, some in zip(keys, ranges, strict=True)]
        assert store.get(keys[0], ranges[0]) == expected[0], ranges[0]
        assert store.batch_get(keys, ranges) == expected, ranges

        cuts = [rng.randint(0, len(value)) for value in expected]
        buffers = [
            [bytearray(cut), bytearray(len(value) - cut)]
            for cut, value in zip(cuts, expected, strict=True)
        ]
        assert store.batch_get_into(keys, buffers, ranges) == list(map(len, expected)), ranges
        assert [b"".join(pair) for pair in buffers] == expected, ranges


def test_ranged_reads_equal_slicing(remote):
    rng = random.Random(1)
    values = {f"{size}": rng.randbytes(size) for size in (1, 1000, PART, 3 * PART + 17, MIB)}
    remote.batch_put(list(values), list(values.values()))
    check_ranges_against_slicing(remote, values)


def test_no_bytes_is_not_a_miss(remote):
    remote.put("key", b"0123456789")
    assert remote.get("key", []) == b""
    assert remote.get("key", [(10, 5)]) == b""
    assert remote.get_into("key", bytearray(), []) == 0
    assert remote.get("absent", []) is None


def test_a_hundred_thousand_ranges(remote):
    rng = random.Random(3)
    value = rng.randbytes(MIB)
    ranges = [(rng.randrange(MIB), rng.randrange(20)) for _ in range(100_000)]
    remote.put("key", value)
    assert remote.get("key", ranges) == sliced(value, ranges)


@pytest.mark.parametrize(
    ("ranges", "error", "cause"),
    [
        ([(-1, 4)], ValueError, "offset is negative"),
        ([(0, -4)], ValueError, "length is negative"),
        ([(2**63, 1)], ValueError, "offset is 9223372036854775808"),
        ([(0, 1, 2)], ValueError, "pair"),
        ((0, 4), TypeError, "pair"),
        ([(0.5, 1)], TypeError, "integer"),
    ],
)
def test_bad_ranges(store, ranges, error, cause):
    store.put("key", b"0123456789")
    with pytest.raises(error, match=cause):
        store.get("key", ranges)
    assert store.get("key", [[8, 5], (0, 1)]) == b"890"


def test_metrics_show_the_saving(cluster, transport):
    cluster.start_master()
    cluster.start_node()
    store = cluster.store()
    store.put("key", bytes(8 * 2 * PART))
    store.get("key")
    store.get("key", [(layer * 2 * PART, PART) for layer in range(8)])
    expected = {
        "mooncake_client_gets_total": 2,
        "mooncake_client_ranged_gets_total": 1,
        "mooncake_client_ranged_bytes_total": 8 * PART,
        "mooncake_client_ranged_object_bytes_total": 16 * PART,
        "mooncake_client_ranged_full_reads_total": 0,
        "mooncake_client_unverified_bytes_total": 0,
    }

    def figures(text):
        return {name: metric(text, name) for name in expected}

    assert figures(store.metrics()) == expected
    assert eventually(lambda: figures(http_get(cluster.http_address, "/metrics")[1]) == expected)
