import json
from collections import defaultdict

import pytest

from mooncake_go.cli import CommandError
from mooncake_go.cli.bench import speed
from mooncake_go.cli.bench.memory import Buffers
from mooncake_go.cli.timing import Calls
from support import CLI, KIB, LOOPBACK, MIB, free_port, http_get, run

BENCH = [*CLI, "bench"]
SMALL = ["--size=8MiB", "--rounds=1"]
STUDY = [*BENCH, "ranges", "--object-blocks=4,10", "--prefixes=2", "--requests=12", "--rounds=1"]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_every_workload_moves_its_bytes(transport):
    options = ["--size=8MiB", "--batch-size=4MiB", "--rounds=2", "--transport", transport]
    report = json.loads(run([*BENCH, *options, "--json"]).stdout)
    assert all(limit > 0 for limit in report["limits"].values())
    assert [
        (row["operation"], row["figures"]["calls"], row["figures"]["bytes"] / MIB)
        for row in report["rows"]
    ] == [
        *[("put", 4, 16), ("get", 4, 16)] * 2,
        ("get", 2, 8),
        ("put", 4096, 16),
        ("get", 4096, 16),
        ("look up 512", 8, 0),
    ]


def test_a_running_cluster_is_left_as_it_was_found(cluster):
    cluster.start_master()
    store = cluster.store(segment_size="32MB")
    store.put("theirs", b"kept")
    assert "of copy" in run([*BENCH, *SMALL, "--master", cluster.address]).stdout
    assert store.cache_stats().hits > 2048
    assert http_get(cluster.http_address, "/get_all_keys")[1].split() == ["theirs"]


def test_a_pool_that_is_too_small_is_named(cluster):
    cluster.start_master()
    cluster.store(segment_size="4MB")
    options = [*SMALL, "--batch-size=1MiB", "--master", cluster.address]
    assert "try a lower --size" in run([*BENCH, *options], status=1).stderr


def test_a_read_that_writes_nothing_is_caught(store, monkeypatch):
    buffers, shape = Buffers(MIB), speed.Shape("pages", count=4, per_call=4, piece_bytes=256 * KIB)
    speed.play_round(store, buffers, shape, defaultdict(Calls))
    monkeypatch.setattr(store, "batch_get_into", lambda *_: [256 * KIB] * 4)
    with pytest.raises(CommandError, match="wrong bytes"):
        speed.play_round(store, buffers, shape, defaultdict(Calls))


def test_ranges_move_only_the_shared_span(tmp_path):
    plot, ssd = tmp_path / "ranges.svg", tmp_path / "ssd"
    ssd.mkdir()
    options = ["--transport=tcp", "--ssd-path", ssd, "--plot", plot, "--json"]
    study = json.loads(run([*STUDY, *options]).stdout)

    assert [(row["tier"], row["method"], row["keys"]) for row in study["rows"]] == [
        (tier, method, keys)
        for tier in ("memory", "ssd")
        for method, keys in [
            ("object per block", 20),
            *[(method, keys) for keys in (6, 2) for method in ("whole objects", "ranges")],
        ]
    ]
    for row in study["rows"] + study["half_shared"]:
        assert row["moved_bytes"] < row["tcp_bytes"] < 1.01 * row["moved_bytes"]
        if row["method"] == "whole objects":
            assert row["moved_bytes"] > row["shared_bytes"]
            assert row["peak_staging_bytes"] >= 256 * KIB
        else:
            assert row["moved_bytes"] == row["shared_bytes"]
            assert row["peak_staging_bytes"] < 256 * KIB
    halves = [row["moved_bytes"] / row["shared_bytes"] for row in study["half_shared"]]
    assert halves == [2, 1, 2, 1]
    assert all(label in plot.read_text() for label in ("whole objects", "ranges", "From SSD"))
    assert not list(ssd.iterdir())


def test_the_study_in_words():
    assert "From ssd, ranges take" in run([*STUDY, "--layer-size=256"]).stdout


def test_tensors():
    pytest.importorskip("torch")
    assert "GB/s into cpu" in run([*BENCH, *SMALL, "--device=cpu"]).stdout
    assert "ranges take" in run([*STUDY, "--device=cpu"]).stdout


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--transport=rdma"], 2, "needs the --master"),
        (["--size=1MiB", "--object-size=2MiB"], 2, "more than --size"),
        (["--size=lots"], 2, "must be a size"),
        (["--size=1000"], 2, "not a multiple of 256"),
        (["--size=0.5MB"], 2, "more than --size"),
        (["--rounds=0"], 2, "above 0"),
        ([*SMALL, "--device=abacus"], 1, "can't make tensors on abacus"),
        ([*SMALL, f"--master={LOOPBACK}:{free_port()}"], 1, "master"),
        (["ranges", "--zipf=nan"], 2, "not a number"),
        (["ranges", "--object-blocks=1"], 2, "above 1"),
        (["ranges", "--plot=study.doc"], 1, "image format"),
        (["ranges", "--prefixes=1", "--ssd-path=missing"], 1, "No such file"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, status, cause):
    said = run([*BENCH, *options], status=status, cwd=tmp_path).stderr
    assert cause in said
    assert "Traceback" not in said
