"""Mooncake's store with coroutines, served by mooncake_go."""

from mooncake_go.compat.async_store import *  # noqa: F403
