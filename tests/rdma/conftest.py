import os

# These tests break network links, so they run only in the guest that `make test-rdma` boots.
collect_ignore_glob = [] if os.environ.get("RDMA_VM") == "1" else ["*"]
