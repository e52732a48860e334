"""The same program, run on Mooncake's wheel as it is and under `mooncake-go run`."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from support import CLI, LOOPBACK, Cluster, eventually, free_port, is_listening, run

PEER = Path(os.environ["PEER_ENVIRONMENT"], "bin")
MOONCAKE = ["env", f"PATH={PEER}{os.pathsep}{os.environ['PATH']}"]
OURS = [*MOONCAKE, *CLI, "run", "--"]
SEEDS = os.environ.get("COMPAT_SEEDS", "6")

pytestmark = pytest.mark.timeout(300)  # The first test's fixtures play every scene twice.


def play(prefix, directory, env=None):
    with contextlib.ExitStack() as stack:
        cluster, node_port = Cluster(stack), free_port()

        def start(address, *command):
            # Mooncake's commands are wrappers, so the whole group has to end.
            process = cluster.spawn([*prefix, *command], start_new_session=True)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            assert eventually(lambda: is_listening(address))

        never_lapsing = "--default_kv_lease_ttl=3600000"
        start(cluster.address, "mooncake_master", *cluster.master_flags, never_lapsing)
        start(
            node := f"{LOOPBACK}:{node_port}",
            *("mooncake_client", f"--host={LOOPBACK}", f"--port={node_port}"),
            *(f"--master_server_address={cluster.address}", "--metadata_server=P2PHANDSHAKE"),
            "--global_segment_size=64MB",
        )
        file = directory / "transcripts.json"
        script = Path(__file__).with_name("play.py")
        run([*prefix, "python", script, cluster.address, node, SEEDS, file], env=env)
        return json.loads(file.read_text())


@pytest.fixture(scope="module")
def mooncakes(tmp_path_factory):
    played = play(MOONCAKE, tmp_path_factory.mktemp("mooncake"))
    assert played["module"] == "mooncake.store"
    return played


@pytest.fixture(scope="module", params=["shm", "tcp"])
def ours(request, tmp_path_factory):
    env = {"MC_FORCE_TCP": "1"} if request.param == "tcp" else None
    played = play(OURS, tmp_path_factory.mktemp("ours"), env)
    assert played["module"].startswith("mooncake_go.")
    return played


def differences(mooncakes, ours, limit):
    """Describes up to `limit` differing lines of each transcript."""
    found = []
    for scene, expected in mooncakes.items():
        found += [
            f"{scene}, line {number}: {call}\n  Mooncake: {theirs}\n  ours:     {line[1]}"
            for number, ((call, theirs), line) in enumerate(
                zip(expected, ours[scene], strict=False)
            )
            if [call, theirs] != line
        ][:limit]
        if len(expected) != len(ours[scene]):
            found.append(f"{scene}: {len(expected)} lines, and {len(ours[scene])} of ours")
    return "\n".join(found)


def test_scripted_calls_agree(mooncakes, ours):
    report = differences(mooncakes["scripted"], ours["scripted"], limit=10)
    assert not report, report


def test_seeded_calls_agree(mooncakes, ours):
    # Whatever follows the first difference may only be its consequence.
    report = differences(mooncakes["seeded"], ours["seeded"], limit=1)
    assert not report, report


def test_the_departures_are_as_listed(mooncakes, ours):
    listed = {name: each["due"] for name, each in ours["departures"].items()}
    found = {
        name: [played["departures"][name]["result"] for played in (mooncakes, ours)]
        for name in listed
    }
    assert found == listed


def test_tensor_writes_carry_hints_and_labels():
    script = f"""if True:
        import torch, mooncake.store as api, mooncake_go as mg
        pool = mg.Store(segment_size="16MB", host="{LOOPBACK}")
        store = api.MooncakeDistributedStore()
        store.setup("{LOOPBACK}", "P2PHANDSHAKE", 0, 0, "tcp", "", pool.master_address)
        hints, tensor = api.WorkloadHints("chat", 1), torch.ones(4)
        config = api.ReplicateConfig(workload_hints=hints)
        store.pub_tensor("a", tensor, config)
        store.batch_pub_tensor(["b"], [tensor], config)
        store.upsert_pub_tensor("c", tensor, config)
        store.batch_upsert_pub_tensor(["d"], [tensor], config)
        store.pub_tensor_with_tp("e", tensor, config, tp_size=2)
        config.group_ids, config.token_counts = ["bad", "good"], [1, 64]
        store.batch_pub_tensor_with_tp(["f", "g"], [None, tensor], config, tp_size=2)
        stats = [pool.stat(key) for key in [*"abcd", "e_tp_0", "e_tp_1", "g_tp_0", "g_tp_1"]]
        print(all(stat.workload_hints == hints for stat in stats))
        print([(stat.group_id, stat.tokens) for stat in stats[-2:]])
    """
    output = run([*OURS, "python", "-c", script]).stdout
    assert output.splitlines() == ["True", "[('good', 64), ('good', 0)]"]


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_run_leaves_the_rest_of_the_wheel_in_place(method):
    script = Path(__file__).parents[1] / "programs/workers.py"
    output = run([*OURS, "python", script, method, "mooncake.http_metadata_server"]).stdout
    assert output.splitlines() == ["mooncake_go b'value'"] * 2
