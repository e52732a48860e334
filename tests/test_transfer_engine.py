"""`mooncake.engine` under `run`, with and without a Mooncake beside it."""

import ctypes
import textwrap

import pytest

import mooncake_go as mg
from mooncake_go.compat._transfer_engine import TransferEngine, regions_of
from support import CLI, LOOPBACK, compat_store, python, run

THEIR_ENGINE = """
    SUPPORT_CUDA = True

    class Inner:
        pass

    class TransferEngine:
        def __init__(self):
            self.inner = Inner()

        def get_engine(self):
            return self.inner

        def register_memory(self, address, size, location="*"):
            return -1 if location == "nowhere" else 0

        def transfer_sync_write(self, *arguments):
            return "sent"

        def succeed(self, *arguments):
            return 0

        unregister_memory = batch_register_memory = batch_unregister_memory = succeed
"""


def under_run(script, *arguments, nested=False, **options):
    launcher = [*CLI, "run", "--"] * (2 if nested else 1)
    return run([*launcher, *python(script, *arguments)], **options)


def install_mooncake(directory, engine_source):
    """Returns the environment in which a package of Mooncake's name has that engine."""
    (directory / "mooncake").mkdir()
    (directory / "mooncake/__init__.py").touch()
    (directory / "mooncake/engine.py").write_text(textwrap.dedent(engine_source))
    return {"PYTHONPATH": str(directory)}


@pytest.mark.parametrize("nested", [False, True])
def test_an_engine_starts_a_store_without_mooncake(store, nested):
    script = """
        from mooncake.engine import TransferEngine
        from mooncake.store import MooncakeDistributedStore

        host, master = sys.argv[1:]
        engine, store = TransferEngine(), MooncakeDistributedStore()
        assert engine.initialize(host, "P2PHANDSHAKE", "rdma", "") == 0
        assert engine.get_rpc_port() > 0
        assert "mooncake_go._native" not in sys.modules  # The process may still fork.
        name = f"{host}:{engine.get_rpc_port()}"
        assert store.setup(name, "P2PHANDSHAKE", 0, 0, "tcp", "", master, engine.get_engine()) == 0
        assert store.put("key", b"value") == 0
    """
    under_run(script, LOOPBACK, store.master_address, nested=nested)
    assert store.get("key") == b"value"


def test_registration():
    engine = TransferEngine()
    regions = regions_of(engine.get_engine())
    assert engine.register_memory(4096, 100) == 0
    assert engine.register_memory(4100, 100) == -7
    assert engine.register_memory(0, 100) == -1
    assert engine.unregister_memory(4100) == -3
    assert engine.batch_register_memory([8192, 16384], [10, 20]) == 0
    assert [regions.room_at(address) for address in (4096, 8192, 16384)] == [100, 10, 20]
    assert regions_of(TransferEngine().get_engine()).room_at(4096) == 0
    assert regions_of(None).room_at(4096) == 0

    assert engine.unregister_memory(4096) == engine.batch_unregister_memory([8192, 16384]) == 0
    assert [regions.room_at(address) for address in (4096, 8192, 16384)] == [0, 0, 0]


def test_a_store_reads_into_memory_registered_on_its_engine(store):
    store.put("key", b"0123456789")
    engine = TransferEngine()
    client = compat_store(store.master_address, engine=engine)
    buffer = ctypes.create_string_buffer(4)
    engine.register_memory(ctypes.addressof(buffer), 4)
    result = client.get_into_ranges(
        [ctypes.addressof(buffer)], [["key"]], [[[0]]], [[[3]]], [[[4]]]
    )
    client.close()
    assert (result, buffer.raw) == ([[[4]]], b"3456")


@pytest.mark.parametrize("call", ["transfer_sync_write", "batch_transfer_sync_read"])
def test_peer_to_peer_transfers_say_what_they_need(call, caplog):
    with pytest.raises(mg.UnsupportedError, match="install mooncake-transfer-engine"):
        getattr(TransferEngine(), call)(f"{LOOPBACK}:1", 4096, 4096, 1)
    assert "install mooncake-transfer-engine" in caplog.text


def test_an_installed_engine_stays_mooncakes_and_its_registrations_are_seen(tmp_path):
    script = """
        import mooncake.engine
        from mooncake_go.compat._transfer_engine import regions_of

        engine = mooncake.engine.TransferEngine()
        assert mooncake.engine.SUPPORT_CUDA and engine.transfer_sync_write() == "sent"
        assert engine.get_engine() is engine.inner
        engine.register_memory(100, 1)
        engine.register_memory(200, 2, location="nowhere")
        engine.batch_register_memory([300, 400, 500], [3, 4, 5])
        engine.unregister_memory(300)
        engine.batch_unregister_memory([400])
        print([regions_of(engine.get_engine()).room_at(at) for at in range(100, 600, 100)])
    """
    output = under_run(script, env=install_mooncake(tmp_path, THEIR_ENGINE)).stdout
    assert output == "[1, 0, 0, 0, 5]\n"


def test_an_installed_engine_that_cannot_load_says_why(tmp_path):
    env = install_mooncake(tmp_path, "raise ImportError('no libcuda')")
    assert "no libcuda" in under_run("import mooncake.engine", env=env, status=1).stderr
