"""`mooncake-go status`."""

import json
import signal
import subprocess

import mooncake_go as mg
from support import CLI, LOOPBACK, MIB, eventually, free_port, hinted, run


def test_status(store):
    store.put("key", bytes(MIB), hinted("chat\x1b[2J\n\u202e17", token_counts=[1280]))
    store.get("key", [(0, MIB // 4)])
    store.report_request(1000, store_hit_tokens=320)
    store.cache_stats()  # It delivers this client's figures.

    view = run([*CLI, "status", store.http_address]).stdout
    for text in (store.name, "64.0 MiB", "32.0%", "75.0%", r"chat\x1b[2J\n\u202e17"):
        assert text in view
    assert all(line.isprintable() for line in view.split("\n"))

    status = json.loads(run([*CLI, "status", "--json", f"http://{store.http_address}/"]).stdout)
    assert (status["version"], status["objects"]) == (mg.__version__, 1)


def test_status_watches_until_interrupted(cluster, store):
    command = [*CLI, "status", store.http_address, "--watch", "--interval=0.05", "--json"]
    watcher = cluster.spawn(command, stdout=subprocess.PIPE)
    assert json.loads(watcher.stdout.readline())["objects"] == 0
    store.put("key", b"x")
    assert eventually(lambda: json.loads(watcher.stdout.readline())["objects"] == 1)
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait() == 0


def test_status_without_a_master():
    address = f"{LOOPBACK}:{free_port()}"
    (line,) = run([*CLI, "status", address], status=1).stderr.splitlines()
    assert address in line


def test_status_trims_the_token_as_the_master_does_and_never_prints_it(monkeypatch):
    monkeypatch.setenv("MOONCAKE_GO_TOKEN", "secret\r\n")
    with mg.Master() as master:
        command = [*CLI, "status", master.http_address]
        assert "0 objects" in run(command).stdout
        said = run(command, env={"MOONCAKE_GO_TOKEN": "two\nsecrets"}, status=1).stderr
    assert "MOONCAKE_GO_TOKEN" in said
    assert "secret" not in said


def test_an_https_address_is_never_asked_in_plain_text(store):
    assert "TLS with" in run([*CLI, "status", f"https://{store.http_address}"], status=1).stderr
