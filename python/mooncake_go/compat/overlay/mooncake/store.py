"""Mooncake's store API, served by mooncake_go."""

from mooncake_go.compat import *  # noqa: F403
