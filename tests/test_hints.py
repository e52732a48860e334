import ctypes

import pytest

import mooncake_go as mg
from support import compat_store, hinted

VALUE = ctypes.create_string_buffer(b"value", 5)
AT = ctypes.addressof(VALUE)

WRITES = {
    "put": lambda store, _, config: store.put("key", b"value", config),
    "gather": lambda store, _, config: store.put("key", [b"val", b"ue"], config),
    "batch_put": lambda store, _, config: store.batch_put(["key"], [b"value"], config),
    "upsert": lambda store, _, config: store.upsert("key", b"value", config),
    "compat put": lambda _, old, config: old.put("key", b"value", config),
    "put_parts": lambda _, old, config: old.put_parts("key", b"val", b"ue", config=config),
    "put_batch": lambda _, old, config: old.put_batch(["key"], [b"value"], config),
    "put_from": lambda _, old, config: old.put_from("key", AT, 5, config),
    "metadata": lambda _, old, config: old.put_from_with_metadata("key", AT + 2, AT, 3, 2, config),
    "batch_put_from": lambda _, old, config: old.batch_put_from(["key"], [AT], [5], config),
    "multi": lambda _, old, config: old.batch_put_from_multi_buffers(
        ["key"], [[AT]], [[5]], config
    ),
    "compat upsert": lambda _, old, config: old.upsert("key", b"value", config),
    "upsert_parts": lambda _, old, config: old.upsert_parts("key", b"val", b"ue", config=config),
    "upsert_batch": lambda _, old, config: old.upsert_batch(["key"], [b"value"], config),
    "upsert_from": lambda _, old, config: old.upsert_from("key", AT, 5, config),
    "batch_upsert_from": lambda _, old, config: old.batch_upsert_from(["key"], [AT], [5], config),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_the_first_write_fixes_the_hints(store, write):
    old = compat_store(store.master_address)
    write(store, old, hinted("chat-17", -5, group_ids=["group"], token_counts=[64]))
    write(store, old, hinted("another", 9))
    old.close()

    stat = store.stat("key")
    assert stat.workload_hints == mg.WorkloadHints("chat-17", -5)
    assert stat.group_id == "group"
    assert store.get("key") == b"value"


def test_one_set_of_hints_covers_a_batch(store):
    config = hinted("chat", 1, group_ids=["g", ""], token_counts=[512, 0])
    store.batch_put(["a", "b"], [b"x", b"y"], config)
    a, b = store.stat("a"), store.stat("b")
    assert a.workload_hints == b.workload_hints == mg.WorkloadHints("chat", 1)
    assert (a.group_id, a.tokens, b.group_id, b.tokens) == ("g", 512, "", 0)


def test_an_upsert_of_another_size_keeps_the_hints(store):
    store.put("hinted", b"x", hinted("chat", 1))
    store.put("plain", b"x")
    store.upsert("hinted", bytes(100_000))
    store.upsert("plain", bytes(100_000), hinted("late", 1))
    assert store.stat("hinted").workload_hints == mg.WorkloadHints("chat", 1)
    assert store.stat("plain").workload_hints == mg.WorkloadHints()


def test_a_removed_key_takes_new_hints(store):
    store.put("key", b"x", hinted("first"))
    store.remove("key")
    store.put("key", b"x", hinted("second"))
    assert store.stat("key").workload_hints.session_id == "second"


@pytest.mark.parametrize("priority", [-(2**31), 2**31 - 1])
def test_any_int32_is_stored_as_given(store, priority):
    store.put("key", b"x", hinted(priority=priority))
    assert store.stat("key").workload_hints.retention_priority == priority


def test_attributes_can_be_assigned_but_not_invented():
    config = mg.ReplicateConfig()
    config.workload_hints.session_id = "chat"
    config.replica_num = 2
    assert config == hinted("chat", replica_num=2)
    assert mg.ReplicateConfig().workload_hints == mg.WorkloadHints()
    with pytest.raises(AttributeError):
        config.replica_count = 2
    with pytest.raises(AttributeError):
        config.workload_hints.priority = 1
    with pytest.raises(ValueError, match="int32"):
        config.workload_hints.retention_priority = 2**31
    with pytest.raises(TypeError, match="session_id"):
        mg.WorkloadHints(session_id=17)
