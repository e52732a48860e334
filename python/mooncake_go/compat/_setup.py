"""Turns the arguments of Mooncake's `setup` into the engine's settings."""

from collections.abc import Mapping

_DEFAULTS = {
    "local_hostname": "",
    "metadata_server": "",
    "global_segment_size": "16MB",
    "protocol": "tcp",
    "rdma_devices": "",
    "master_server_addr": "127.0.0.1:50051",
    "enable_ssd_offload": "false",
    "ssd_offload_path": "",
    "tenant_id": "default",
}


def is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on", "enable")


def engine_settings(config: Mapping[str, object]) -> dict[str, object]:
    """Reads the dict form of `setup`, in which values count as text and unknown keys are ignored.

    The engine needs no metadata server and no local buffer.
    """
    given = {name: str(config.get(name, default)) for name, default in _DEFAULTS.items()}
    for name in ("local_hostname", "metadata_server", "master_server_addr"):
        if not given[name]:
            raise ValueError(f"{name} is missing or empty")

    offload = is_true(given["enable_ssd_offload"])
    return {
        "master": given["master_server_addr"],
        "segment_size": given["global_segment_size"],
        "host": given["local_hostname"],
        "protocol": given["protocol"] or None,
        "devices": None if given["rdma_devices"] == "auto-discovery" else given["rdma_devices"],
        "offload": offload,
        "ssd_path": given["ssd_offload_path"] if offload else None,
        "tenant": given["tenant_id"] or None,
    }


def without_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    bare_ipv6 = ":" in host and not host.endswith("]")
    return host.strip("[]") if host and port.isdigit() and not bare_ipv6 else address
