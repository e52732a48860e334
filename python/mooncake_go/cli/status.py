"""`mooncake-go status`: a view of a cluster, from its master's HTTP server."""

import argparse
import contextlib
import http.client
import json
import os
import ssl
import sys
import time
from datetime import timedelta
from http import HTTPStatus
from typing import Any

from . import CommandError
from .text import percent, plain, share, size, table

_DEFAULT_PORT = 9003
_TIMEOUT_SECONDS = 5
_CLEAR_SCREEN = "\x1b[H\x1b[2J"

Status = dict[str, Any]


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="mooncake-go status",
        description="Show a cluster's capacity, hit rates, range saving, nodes and top sessions.",
        epilog="If the cluster has a token, set MOONCAKE_GO_TOKEN.",
    )
    parser.add_argument(
        "address",
        nargs="?",
        default=f"127.0.0.1:{_DEFAULT_PORT}",
        help="the master's HTTP address, with its --metrics_port (default: %(default)s)",
    )
    parser.add_argument("--watch", action="store_true", help="refresh until interrupted")
    parser.add_argument(
        "--interval", type=float, default=1, metavar="SECONDS", help="for --watch (default: 1)"
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON per view")
    options = parser.parse_args(args)
    if not 0 < options.interval <= 86400:
        parser.error("--interval must be above 0 and at most a day")

    address = options.address.removeprefix("http://").removeprefix("https://").rstrip("/")
    if options.watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(address, options.interval, options.json)
    else:
        print(_view(address, options.json))


def _watch(address: str, interval: float, as_json: bool) -> None:
    clear = _CLEAR_SCREEN if sys.stdout.isatty() and not as_json else ""
    while True:
        try:
            view = _view(address, as_json)
        except CommandError as error:  # The master may be restarting.
            view = json.dumps({"error": str(error)}) if as_json else plain(str(error))
        print(clear + view, end="\n" if as_json else "\n\n", flush=True)
        time.sleep(interval)


def _view(address: str, as_json: bool) -> str:
    body = _fetch(address)
    try:
        status = json.loads(body)
        return json.dumps(status) if as_json else _render(status)
    except (ValueError, KeyError, TypeError):
        raise CommandError(f"{address} did not answer as a mooncake-go master does") from None


def _fetch(address: str) -> bytes:
    """Asks the master directly: a proxy or a redirect must not see the token."""
    token = os.environ.get("MOONCAKE_GO_TOKEN")
    headers = {"Authorization": b"Bearer " + os.fsencode(token)} if token else {}
    has_port = ":" in address.rpartition("]")[2]
    try:
        connection = _connect(address if has_port else f"{address}:{_DEFAULT_PORT}")
        with contextlib.closing(connection):
            connection.request("GET", "/api/v1/status", headers=headers)
            response = connection.getresponse()
            body = response.read()
    except (OSError, OverflowError, http.client.HTTPException) as error:
        raise CommandError(
            f"no master answers HTTP at {address} ({error}); give its --metrics_port"
        ) from None
    if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise CommandError(f"{address} refused access; set MOONCAKE_GO_TOKEN to its token")
    if response.status != HTTPStatus.OK:
        raise CommandError(f"{address} answered {response.status} {response.reason}")
    return body


def _connect(address: str) -> http.client.HTTPConnection:
    """Uses TLS when the store's variables ask for it."""
    certificate, key, authority, switch = (
        os.environ.get(f"MOONCAKE_GO_TLS{part}") or None for part in ("_CERT", "_KEY", "_CA", "")
    )
    if not (certificate or authority or (switch or "").lower() in ("1", "true", "yes", "on")):
        return http.client.HTTPConnection(address, timeout=_TIMEOUT_SECONDS)
    context = ssl.create_default_context(cafile=authority)
    if certificate:
        context.load_cert_chain(certificate, key)
    return http.client.HTTPSConnection(address, timeout=_TIMEOUT_SECONDS, context=context)


def _render(status: Status) -> str:
    title = (
        f"mooncake-go {status['version']}, up {timedelta(seconds=int(status['uptime_seconds']))}, "
        f"{status['objects']:,} objects, {status['evictions']:,} evictions "
        f"({status['eviction_policy']})"
    )
    sections = [plain(title), _hit_rates(status)]
    for name, render in (
        ("tiers", _tiers),
        ("nodes", _nodes),
        ("tenants", _tenants),
        ("sessions", _sessions),
    ):
        if status[name]:
            sections.append(render(status[name]))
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
