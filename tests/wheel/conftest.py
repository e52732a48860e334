import os

# These tests need the wheels, which `make test-wheel` builds.
collect_ignore_glob = [] if "WHEEL_UNDER_TEST" in os.environ else ["*"]
