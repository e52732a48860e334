"""`mooncake-go bench`: a cluster's speed, and the study of ranged reads."""

import argparse
import dataclasses
import json
import math
from pathlib import Path

from .. import arguments
from ..cluster import choose_transport
from . import ranges, speed


def main(args: list[str]) -> None:
    if args[:1] == ["ranges"]:
        _study_ranges(_ranges_parser().parse_args(args[1:]))
        return
    parser = _speed_parser()
    options = parser.parse_args(args)
    if options.transport in speed.FABRICS and not options.master:
        parser.error(
            f"{options.transport} needs the --master of a cluster whose nodes are on other hosts, "
            "since peers on one host share memory"
        )
    if options.object_size > options.size:
        parser.error("--object-size is more than --size, the bytes of a whole round")
    choose_transport(options.transport)
    _show(speed.measure(options), options)


def _study_ranges(options: argparse.Namespace) -> None:
    if options.plot:
        arguments.check_plot(options.plot)
    choose_transport(options.transport)
    study = ranges.study(options)
    _show(study, options)
    if options.plot:
        from . import plot

        plot.draw(options.plot, study)


def _show(report: speed.Report | ranges.Study, options: argparse.Namespace) -> None:
    print(json.dumps(dataclasses.asdict(report), indent=2) if options.json else report)


def _parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"mooncake-go {command}", description=description)
    add = parser.add_argument
    add(
        "--device",
        help="use torch tensors on this device, such as cuda:1 or npu (default: host memory)",
    )
    _add_count(parser, "--rounds", 3, "how often everything is measured")
    add("--json", action="store_true", help="print the figures as JSON")
    return parser


def _add_count(parser: argparse.ArgumentParser, name: str, default: int, meaning: str) -> None:
    meaning += " (default: %(default)s)"
    parser.add_argument(name, type=arguments.count, default=default, metavar="N", help=meaning)


def _add_size(parser: argparse.ArgumentParser, name: str, default: str, meaning: str) -> None:
    meaning += " (default: %(default)s)"
    parser.add_argument(
        name, type=arguments.byte_size, default=default, metavar="SIZE", help=meaning
    )


def _speed_parser() -> argparse.ArgumentParser:
    parser = _parser(
        "bench",
        "Measure puts, gets and lookups beside this host's own limits. "
        "`mooncake-go bench ranges` compares ways to read a part of a stored prefix.",
    )
    add = parser.add_argument
    add("--master", metavar="HOST:PORT", help="the cluster to measure (default: start one)")
    add("--tenant", help="the namespace to write in")
    add(
        "--transport",
        choices=["shm", "tcp", *speed.FABRICS],
        default="shm",
        help="shm reaches the nodes of other hosts by TCP (default: %(default)s)",
    )
    add("--device-names", metavar="NAME[,NAME...]", help="the RDMA devices to use (default: all)")
    _add_size(parser, "--size", "512MiB", "bytes that a round stores, and then removes")
    _add_size(parser, "--object-size", "1MiB", "the size of a page")
    _add_size(parser, "--batch-size", "64MiB", "the most bytes in a call, or else one object")
    return parser


def _ranges_parser() -> argparse.ArgumentParser:
    parser = _parser(
        "bench ranges",
        "Serve requests that share a part of a stored prefix, from memory and from SSD: by "
        "whole objects, by ranges, and with one object for each block. It starts its own cluster.",
    )
    add = parser.add_argument
    add("--transport", choices=["shm", "tcp"], default="shm", help="(default: %(default)s)")
    add(
        "--object-blocks",
        type=arguments.counts,
        default="8,32,128",
        metavar="N[,N...]",
        help=f"object sizes, in blocks of {ranges.BLOCK_TOKENS} tokens; "
        "a prefix is as long as the largest (default: %(default)s)",
    )
    _add_size(parser, "--layer-size", "8KiB", f"a block's bytes in each of {ranges.LAYERS} layers")
    _add_count(parser, "--prefixes", 8, "prefixes stored")
    _add_count(parser, "--requests", 100, "requests in a round")
    add(
        "--zipf",
        type=_exponent,
        default=1.0,
        metavar="S",
        help="a request shares k blocks with a chance that goes as k^-S (default: %(default)s)",
    )
    add("--ssd-path", metavar="DIRECTORY", help="on the disk to measure (default: TMPDIR)")
    add("--plot", type=Path, metavar="FILE", help="draw the figures (needs matplotlib)")
    return parser


def _exponent(text: str) -> float:
    try:
        if math.isfinite(exponent := float(text)) and exponent >= 0:
            return exponent
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of at least 0")
