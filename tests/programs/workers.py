"""A program written for Mooncake, whose worker processes each open a store.

usage: workers.py START_METHOD [MODULE_TO_IMPORT...]
"""

import importlib
import multiprocessing
import sys

from mooncake.store import MooncakeDistributedStore


def work(modules):
    import mooncake_go

    for name in modules:
        importlib.import_module(name)
    with mooncake_go.Master() as master:
        store = MooncakeDistributedStore()
        store.setup("127.0.0.1", "P2PHANDSHAKE", 1 << 24, 0, "tcp", "", master.address)
        store.put("key", b"value")
        value = store.get("key")
        store.close()
    return f"{type(store).__module__.partition('.')[0]} {value}"


if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(*pool.map(work, [sys.argv[2:]] * 2), sep="\n")
