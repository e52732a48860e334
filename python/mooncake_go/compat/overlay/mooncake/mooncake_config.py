"""Mooncake's config reader, served by mooncake_go."""

from mooncake_go.compat.mooncake_config import *  # noqa: F403
