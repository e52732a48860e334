import os

# These tests need Mooncake's wheel and torch, which `make test-compat` installs.
collect_ignore_glob = [] if "PEER_ENVIRONMENT" in os.environ else ["*"]
