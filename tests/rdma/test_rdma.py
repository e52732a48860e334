"""Stores and nodes in different processes, with Soft-RoCE between them."""

import ast
import contextlib
import json
import mmap
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest

import mooncake_go as mg
from support import CLI, KIB, LOOPBACK, MIB, ROOT, Cluster, eventually, metric, python, run

OURS, THEIRS = "rxe0,rxe2", "rxe1,rxe3"
POOL = 8 * MIB
WITH_LOW_MEMLOCK = ("prlimit", f"--memlock={20 * MIB}", "setpriv", "--bounding-set=-ipc_lock")


def on_another_host(boot_id):
    """Processes share memory if they see the same boot ID. Any file will do for one."""
    script = f'mount --bind {boot_id} /proc/sys/kernel/random/boot_id; exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "sh"]


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    """A master whose one node is another process, and seems to be on another host."""
    with contextlib.ExitStack() as stack:
        master = stack.enter_context(mg.Master(default_kv_lease_ttl=100, promotion_on_hit=False))
        cluster = Cluster(stack)
        cluster.http_address = master.http_address
        flags = {
            "master_server_address": master.address,
            "host": f"{LOOPBACK}:0",
            "global_segment_size": POOL,
            "ssd_path": tmp_path_factory.mktemp("ssd"),
            "protocol": "rdma",
            "device_names": THEIRS,
        }
        node = [*CLI, "node", *(f"--{name}={value}" for name, value in flags.items())]
        cluster.spawn([*on_another_host("/proc/version"), *node])
        assert eventually(cluster.nodes, 120)
        yield master


@pytest.fixture
def store(master):
    with mg.Store(master.address, protocol="rdma", devices=OURS, timeout=120) as store:
        yield store
        store.remove_all()


def count(store, name):
    return metric(store.metrics(), f"mooncake_client_rdma_{name}_total")


def noise(size):
    return random.Random(size).randbytes(size)


def test_a_ranged_round_trip_goes_by_rdma(store):
    value = noise(2 * MIB + 17)
    assert store.put("kv", value)
    assert count(store, "written_bytes") == len(value)

    ranges = [(layer * 256 * KIB + 5, 100 * KIB) for layer in range(8)] + [(len(value) - 3, 10)]
    wanted = b"".join(value[at : at + size] for at, size in ranges)
    assert store.get("kv", ranges) == wanted
    assert count(store, "read_bytes") == len(wanted)
    assert count(store, "fallback_bytes") == 0


def test_one_of_two_nics_goes_down(store):
    value = noise(2 * MIB)
    store.put("before", value)
    run(["ip", "link", "set", "veth2", "down"])
    try:
        assert store.get("before") == value
        assert store.put("after", value)
        assert store.get("after") == value
    finally:
        run(["ip", "link", "set", "veth2", "up"])
    assert count(store, "path_failures") >= 1
    assert count(store, "read_bytes") == count(store, "written_bytes") == 2 * len(value)


def test_objects_on_ssd_come_by_rdma(store):
    value = noise(300 * KIB)
    store.put("cold", value)
    store.put("filler", bytes(POOL))
    assert [replica.tier for replica in store.stat("cold").replicas] == ["ssd"]
    assert store.get("cold", [(70 * KIB, 200 * KIB)]) == value[70 * KIB : 270 * KIB]
    assert count(store, "ssd_read_bytes") == count(store, "read_bytes") == 200 * KIB
    assert count(store, "fallback_bytes") == 0


STALLING_WRITER = """
    import contextlib, signal, threading

    store = mg.Store(sys.argv[1], protocol="rdma", devices=sys.argv[2], timeout=8)
    stalled = threading.Event()

    def stall_midway():
        while 'written_bytes_total{nic="rxe0"} 0' in store.metrics():
            time.sleep(0.01)
        stalled.set()
        os.kill(os.getpid(), signal.SIGSTOP)

    threading.Thread(target=stall_midway, daemon=True).start()
    stored = False
    while not stalled.is_set():  # On a busy machine, a put may time out before its first byte.
        with contextlib.suppress(mg.StoreError):
            stored = store.put("stalled", bytes(int(sys.argv[3])))
    print("stored" if stored else "failed")
"""


def test_a_stalled_writer_cant_spoil_what_took_its_space(cluster, master, store):
    command = python(STALLING_WRITER, master.address, OURS, POOL)
    while True:
        writer = cluster.spawn(command, stdout=subprocess.PIPE)
        assert os.WIFSTOPPED(os.waitpid(writer.pid, os.WUNTRACED)[1])
        if store.stat("stalled") is None:
            break
        writer.kill()  # It stalled only after its put had ended.
        store.remove("stalled", force=True)
    value = noise(POOL * 3 // 4)
    assert store.put("next", value, mg.ReplicateConfig(with_hard_pin=True))
    writer.send_signal(signal.SIGCONT)
    assert writer.communicate()[0] == "failed\n"
    assert store.get("next") == value
    assert count(store, "read_bytes") == len(value)
    assert store.get("stalled") is None


def holds_a_nic():
    files = [str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir()]
    return any("infiniband" in held for held in [*files, Path("/proc/self/maps").read_text()])


def test_a_registered_buffer_takes_no_copy_even_across_a_fork(store):
    value, buffer = noise(MIB), mmap.mmap(-1, MIB, mmap.MAP_PRIVATE)
    store.register_buffer(buffer)
    buffer[:] = value
    store.put("kv", buffer)
    assert holds_a_nic()
    if (child := os.fork()) == 0:
        try:
            os._exit(holds_a_nic())
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    buffer[:] = bytes(MIB)  # This would move a page that was left to be copied on write.
    assert store.get_into("kv", buffer) == MIB
    assert buffer[:] == value
    assert count(store, "bounced_bytes") == 0


WITH_GPU = {
    "PYTHONPATH": str(ROOT / "tests/programs"),
    "LD_LIBRARY_PATH": str(ROOT / ".tools/rdma/cuda-13000"),
}


def test_gpu_memory_goes_directly_if_nics_take_it_and_else_is_staged(master):
    script = """
        from accelerators import *
        from mooncake_go.compat import MooncakeDistributedStore

        gpu, store, PAGE = GPU(), MooncakeDistributedStore(), 48 << 10
        master, nics = sys.argv[1:]
        assert store.setup("127.0.0.1", "P2PHANDSHAKE", 0, 1 << 20, "rdma", nics, master) == 0
        for peer_memory in (True, False):
            cache, value = gpu.allocate(8 * PAGE), random.Random(peer_memory).randbytes(4 * PAGE)
            gpu.call("standin_expose", c_void_p(cache), peer_memory)
            assert store.register_buffer(cache, 8 * PAGE) == 0
            gpu.call("standin_expose", c_void_p(cache), False)
            gpu.copy(c_void_p(cache), value, len(value), 1)

            keys, sizes = [f"{peer_memory} {i}" for i in range(2)], [[PAGE, PAGE]] * 2
            saved, loaded = (
                [[cache + (first + i) * PAGE, cache + (first + i + 2) * PAGE] for i in range(2)]
                for first in (0, 4)
            )
            before = gpu.dial("copied_bytes")
            assert store.batch_put_from_multi_buffers(keys, saved, sizes) == [0, 0]
            assert store.batch_get_into_multi_buffers(keys, loaded, sizes) == [2 * PAGE] * 2
            print((gpu.dial("copied_bytes") - before) / len(value))
            assert gpu.download(cache + 4 * PAGE, 4 * PAGE) == value
            assert store.get(keys[0]) == value[:PAGE] + value[2 * PAGE : 3 * PAGE]
        assert store.remove_all(force=True) == 4
    """
    done = run(python(script, master.address, OURS), env=WITH_GPU, timeout=240)
    assert done.stdout.split() == ["0.0", "2.0"]  # copies by the driver
    assert done.stderr.count("takes neither a dma-buf") == 1
    assert "violation" not in done.stderr


PREVIOUS_RELEASE = """
    assert mg.__file__.startswith(os.environ["PYTHONPATH"])
    settings = {"protocol": "rdma", "devices": "rxe0,rxe3", "timeout": 120}
    with mg.Store(sys.argv[1], **settings) as client:
        client.put("from the old", client.get("to the old"))
        print(repr(client.metrics()))
    with mg.Store(sys.argv[1], segment_size="8MB", host=sys.argv[2], **settings):
        print("lending", flush=True)
        sys.stdin.read()
"""


def test_the_previous_release_is_a_peer_both_ways(cluster, master, store):
    value, name = noise(MIB + 3), f"{LOOPBACK}:12345"  # the guest's ports are all free
    store.put("to the old", value)
    command = [
        *on_another_host("/proc/cmdline"),
        *("env", f"PYTHONPATH={os.environ['PREVIOUS_RELEASE']}/package"),
        *python(PREVIOUS_RELEASE, master.address, name),
    ]
    old = cluster.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    counters = ast.literal_eval(old.stdout.readline())
    for way in ("read", "written"):
        assert metric(counters, f"mooncake_client_rdma_{way}_bytes_total") == len(value)
    assert store.get("from the old") == value

    assert old.stdout.readline() == "lending\n"
    store.put("on the old", value, mg.ReplicateConfig(preferred_segment=name))
    assert [replica.node for replica in store.stat("on the old").replicas] == [name]
    assert store.get("on the old") == value
    assert count(store, "read_bytes") == count(store, "written_bytes") == 2 * len(value)
    old.communicate()
    assert old.returncode == 0


def test_a_store_and_the_doctor_name_a_low_memlock_limit_and_its_fix():
    script = """
        from mooncake_go.cli import doctor

        try:
            mg.Store(segment_size="16MB", host="127.0.0.1", protocol="rdma", devices=sys.argv[1])
        except ValueError as error:
            print(error)
        doctor.main(["--json", "--devices", sys.argv[1]])
    """
    done = run([*WITH_LOW_MEMLOCK, *python(script, OURS)], env=WITH_GPU, timeout=240)
    refusal, report = done.stdout.splitlines()
    assert "it is 20 MiB, and RDMA must pin 16 MiB for each NIC (2 here)" in refusal
    assert "ulimit -l unlimited" in refusal
    findings = {finding["subject"]: finding for finding in json.loads(report)}
    assert findings["RDMA rxe0"]["status"] == findings["RDMA rxe2"]["status"] == "ok"
    assert "ulimit -l unlimited" in findings["memlock"]["fix"]
    assert "nvidia-peermem" in findings["RDMA to GPU 0"]["fix"]


def test_the_doctors_report_times_each_nic_and_a_node(master, tmp_path):
    flags = ("--report", tmp_path / "report", "--size=256KB", f"--master={master.address}")
    run([*CLI, "doctor", "--devices=rxe0", *flags], timeout=240)
    findings = json.loads((tmp_path / "report").read_text())["findings"]
    by_rdma = [finding for finding in findings if "GB/s, by RDMA; of" in finding["detail"]]
    assert [finding["subject"].split()[2] for finding in by_rdma] == ["RDMA", "node"]


def test_a_segment_in_huge_pages_is_reached_by_mapping_and_by_rdma(monkeypatch):
    pages = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")  # the guest's own
    (pages / "nr_hugepages").write_text("4")
    monkeypatch.setenv("MC_STORE_USE_HUGEPAGE", "1")
    script = """
        with mg.Store(sys.argv[1], protocol="rdma", devices=sys.argv[2], timeout=120) as store:
            assert store.put("copy", store.get("key"))
            print(store.metrics(), end="")
    """
    value = noise(MIB)
    with mg.Store(segment_size="3MB", host=LOOPBACK, protocol="rdma", devices=OURS) as store:
        assert store.put("key", value)
        client = python(script, store.master_address, THEIRS)
        done = run([*on_another_host("/proc/version"), *client], timeout=240)
        assert metric(done.stdout, "mooncake_client_rdma_read_bytes_total") == MIB
        assert store.get("copy") == value
        free, reserved = (int((pages / f"{n}_hugepages").read_text()) for n in ("free", "resv"))
        assert free - reserved == 2
