import contextlib
import os
import signal

import pytest

import mooncake_go as mg
from support import LOOPBACK, Cluster

# The settings of whoever runs the tests must not reach the clusters under test.
for name in [name for name in os.environ if name.startswith(("MOONCAKE_", "MC_"))]:
    del os.environ[name]

# A shell ignores SIGINT in its background jobs, and their children would too.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cluster():
    with contextlib.ExitStack() as stack:
        yield Cluster(stack)


@pytest.fixture
def pool():
    """Makes a master in this process with the given flags, and returns a store that lends to it."""
    with contextlib.ExitStack() as stack:

        def make(segment_size="64MB", **flags):
            master = stack.enter_context(mg.Master(**flags))
            store = mg.Store(master.address, segment_size=segment_size, host=LOOPBACK)
            return stack.enter_context(store)

        yield make


@pytest.fixture
def store():
    with mg.Store(segment_size="64MB", host=LOOPBACK) as store:
        yield store


@pytest.fixture(scope="session")
def shared_cluster():
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack)
        cluster.start_master()
        cluster.start_node("256MB")
        yield cluster


@pytest.fixture(params=["shm", "tcp"])
def transport(request, monkeypatch):
    if request.param == "tcp":
        monkeypatch.setenv("MC_FORCE_TCP", "1")
    return request.param


@pytest.fixture
def remote(shared_cluster, transport):
    """A store whose master and node are other processes, once for each transport."""
    with mg.Store(shared_cluster.address) as store:
        yield store
        store.remove_all()
