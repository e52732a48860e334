import array
import collections
import mmap
import random
import sys
import types

import numpy as np
import pytest

import mooncake_go as mg
from support import KIB, LOOPBACK, MIB, python, run


@pytest.mark.parametrize("size", [1, 255, 4 * KIB, 64 * KIB, 64 * KIB + 1, 9 * MIB + 7])
def test_a_value_comes_back(remote, size):
    value = random.Random(size).randbytes(size)
    assert remote.put("key", value) is True
    assert remote.get("key") == value
    buffer = bytearray(size + 3)
    assert remote.get_into("key", buffer) == size
    assert buffer == value + bytes(3)
    assert remote.stat("key").size == size


def test_a_missing_key(remote):
    assert remote.get("absent") is None
    assert remote.get_into("absent", bytearray(8)) is None
    assert remote.exists("absent") is False
    assert remote.stat("absent") is None
    assert remote.remove("absent") is False


def test_the_first_write_wins_until_an_upsert(remote):
    assert remote.put("key", b"first") is True
    assert remote.put("key", b"second") is False
    assert remote.get("key") == b"first"
    remote.upsert("key", b"a longer third")
    remote.upsert("new", b"value")
    assert remote.batch_get(["key", "new"]) == [b"a longer third", b"value"]


def test_batches_answer_in_order(remote):
    remote.put("b", b"old")
    assert remote.batch_put(["a", "b", "c"], [b"A", b"B", b"CC"]) == [True, False, True]
    keys = ["c", "absent", "b", "c"]
    assert remote.batch_get(keys) == [b"CC", None, b"old", b"CC"]
    assert remote.batch_exists(keys) == [True, False, True, True]
    buffers = [bytearray(3) for _ in keys]
    assert remote.batch_get_into(keys, buffers) == [2, None, 3, 2]
    assert buffers[2] == b"old"


def test_empty_batches(store):
    assert store.batch_put([], []) == store.batch_get([]) == store.batch_exists([]) == []
    assert store.batch_get_into([], []) == []
    assert store.match_prefix([]) == 0


def test_match_prefix_stops_at_the_first_gap(store):
    store.batch_put(["0", "1", "3"], [b"x"] * 3)
    assert store.match_prefix(["0", "1", "2", "3"]) == 2
    assert store.match_prefix(["0", "1"]) == 2
    assert store.match_prefix(["2", "3"]) == 0


def test_lists_are_gathered_and_scattered(remote):
    value = random.Random(1).randbytes(300 * KIB)
    remote.put("key", [value[:1], b"", bytearray(value[1:70_000]), memoryview(value)[70_000:]])
    buffers = [bytearray(100 * KIB + 1), bytearray(), bytearray(200 * KIB - 1)]
    assert remote.get_into("key", buffers) == len(value)
    assert b"".join(buffers) == value


def test_typed_buffers_count_in_bytes(store):
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    store.batch_put(["numpy", "array"], [values, array.array("q", [1, 2])])
    target = np.zeros_like(values)
    assert store.get_into("numpy", target) == values.nbytes
    assert np.array_equal(target, values)
    with mmap.mmap(-1, 16) as mapping:  # It would refuse to close if a view had leaked.
        assert store.get_into("array", mapping) == 16
        assert mapping[:] == array.array("q", [1, 2]).tobytes()


def test_keys_are_any_text_or_bytes(store):
    keys = ["ключ/🥮", "nul\0inside", "nul", b"\xff\xfe", "k" * 4096]
    values = [bytes([i]) for i in range(len(keys))]
    assert all(store.batch_put(keys, values))
    assert store.batch_get(keys) == values
    assert store.get("ключ/🥮".encode()) == values[0]


Device = collections.namedtuple("Device", "type")


class Tensor:
    """What the store uses of torch.Tensor, which is too large to install for a test."""

    layout = "strided"

    def __init__(self, values, device="cpu"):
        self.values = values
        self.device = Device(device)
        self.data_ptr = lambda: values.ctypes.data
        self.numel = lambda: values.size
        self.element_size = lambda: values.itemsize
        self.is_contiguous = lambda: values.flags.c_contiguous
        self.untyped_storage = lambda: values


def test_tensors(store, monkeypatch):
    monkeypatch.setitem(
        sys.modules, "torch", types.SimpleNamespace(Tensor=Tensor, strided="strided")
    )
    source = np.arange(12, dtype=np.float16).reshape(3, 4)
    target = np.zeros_like(source)
    store.put("key", Tensor(source))
    assert store.get_into("key", [Tensor(target[:1]), Tensor(target[1:])]) == source.nbytes
    assert np.array_equal(target, source)
    with pytest.raises(ValueError, match="not contiguous"):
        store.put("other", Tensor(source.T))
    with pytest.raises(ValueError, match="not a CPU, NVIDIA GPU or Ascend NPU"):
        store.put("other", Tensor(source, device="mps"))


def test_another_process_reads_and_writes(remote):
    remote.put("question", b"ping" * 100_000)
    script = """
        with mg.Store(sys.argv[1]) as store:
            store.put("answer", store.get("question").replace(b"i", b"o"))
    """
    run(python(script, remote.master_address))
    assert remote.get("answer") == b"pong" * 100_000


def test_a_leased_key_is_removed_only_by_force(remote):
    remote.batch_put(["idle", "read"], [b"x", b"y"])
    assert remote.get("read") == b"y"
    assert remote.remove("idle") is True
    with pytest.raises(mg.LeasedError) as raised:
        remote.remove("read")
    assert raised.value.code == -706
    assert remote.remove("read", force=True) is True
    assert remote.batch_get(["idle", "read"]) == [None, None]


def test_remove_all_reaches_other_clients(remote):
    remote.batch_put(["a", "b"], [b"x", b"y"])
    with mg.Store(remote.master_address) as other:
        assert other.get("a") == b"x"
        assert remote.remove_all() == 2
        assert other.batch_get(["a", "b"]) == [None, None]


def test_replicas_and_preferred_segments(store):
    with mg.Store(store.master_address, segment_size=MIB, host=LOOPBACK) as other:
        assert other.segment_size == MIB
        store.put("both", b"x", mg.ReplicateConfig(replica_num=2))
        store.put("there", b"y", mg.ReplicateConfig(preferred_segment=other.name))
        assert {replica.node for replica in store.stat("both").replicas} == {store.name, other.name}
        assert store.stat("there").replicas == [mg.Replica("memory", other.name)]
    assert store.batch_get(["both", "there"]) == [b"x", None]
