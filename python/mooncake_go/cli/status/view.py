"""A master's status, as text for a terminal."""

from datetime import timedelta
from typing import Any

from ..text import percent, plain, share, size, table

Status = dict[str, Any]


def render(status: Status) -> str:
    title = (
        f"mooncake-go {status['version']}, up {timedelta(seconds=int(status['uptime_seconds']))}, "
        f"{status['objects']:,} objects, {status['evictions']:,} evictions "
        f"({status['eviction_policy']})"
    )
    sections = [plain(title), _hit_rates(status)]
    for name, section in (
        ("tiers", _tiers),
        ("nodes", _nodes),
        ("tenants", _tenants),
        ("sessions", _sessions),
    ):
        if status[name]:
            sections.append(section(status[name]))
    return "\n\n".join(sections)


def _hit_rates(status: Status) -> str:
    def hits(found: int, asked: int) -> str:
        return f"{percent(share(found, asked))} ({found:,} of {asked:,})"

    cache = status["cache"]
    levels = cache["token_hit_rate_by_level"]
    by_level = ", ".join(f"{name} {percent(levels[name])}" for name in ("gpu", "host", "store"))
    moved, whole = status["ranged_bytes"], status["ranged_object_bytes"]
    lines = {
        "token hit rate": f"{percent(cache['token_hit_rate'])} ({by_level})",
        "request hit rate": f"{percent(cache['request_hit_rate'])} "
        f"({cache['requests']:,} requests)",
        "get hits": hits(cache["hits"], cache["gets"]),
        "lookup hits": hits(cache["lookup_hits"], cache["lookups"]),
        "tokens": f"{cache['pool_tokens']:,} held, {cache['hit_tokens']:,} served",
        "range saving": f"{percent(share(whole - moved, whole))} "
        f"({size(moved)} read of {size(whole)})",
    }
    return "\n".join(f"{label:18}{text}" for label, text in lines.items())


def _usage(row: Status, limit: int) -> list[str]:
    used = row["used_bytes"]
    return [
        f"{row['objects']:,}",
        size(used),
        size(limit) if limit else "-",
        percent(share(used, limit)),
    ]


def _tiers(tiers: list[Status]) -> str:
    return table(
        ["TIER", "OBJECTS", "USED", "CAPACITY", "FULL"],
        ([tier["tier"], *_usage(tier, tier["capacity_bytes"])] for tier in tiers),
    )


def _nodes(nodes: list[Status]) -> str:
    def ssd(node: Status) -> str:
        capacity = node["ssd_capacity_bytes"]
        return f"{size(node['ssd_used_bytes'])} of {size(capacity)}" if capacity else "-"

    return table(
        ["NODE", "OBJECTS", "USED", "CAPACITY", "FULL", "SSD"],
        ([node["name"], *_usage(node, node["capacity_bytes"]), ssd(node)] for node in nodes),
    )


def _tenants(tenants: list[Status]) -> str:
    return table(
        ["TENANT", "OBJECTS", "USED", "QUOTA", "FULL"],
        ([tenant["tenant"], *_usage(tenant, tenant["quota_bytes"])] for tenant in tenants),
    )


def _sessions(sessions: list[Status]) -> str:
    rows = (
        [
            session["session_id"],
            session["tenant"],
            f"{session['objects']:,}",
            size(session["bytes"]),
            f"{session['hits']:,}",
            f"{session['evictions']:,}",
        ]
        for session in sessions
    )
    return table(["SESSION", "TENANT", "OBJECTS", "HELD", "HITS", "EVICTIONS"], rows, labels=2)
