"""What is built, and what is installed."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import mooncake_go as mg
from mooncake_go import _abi
from support import ROOT, python, run

PACKAGE = Path(mg.__file__).parent


def test_pythons_numbers_are_the_headers():
    header = (PACKAGE / "include/mooncake_go.h").read_text()
    declared = {name: int(n) for name, n in re.findall(r"MOONCAKE_GO_(\w+) = (-?\d+)", header)}
    repeated = {name: number for name, number in vars(_abi).items() if name.isupper()}
    assert repeated.items() <= declared.items()
    assert {name for name, number in declared.items() if number < 0} <= repeated.keys()


def test_the_package_is_typed_and_serves_every_python():
    names = {path.name for path in PACKAGE.iterdir()}
    assert {"py.typed", "_native.pyi", "_native.abi3.so", "libmooncake_go.so"} <= names


def test_a_daemon_imports_nothing_heavy():
    script = """
        from mooncake_go.cli import main
        main(["master", "--help"])
        print({"argparse", "ctypes", "http", "numpy", "subprocess"} & sys.modules.keys())
    """
    assert run(python(script)).stdout.splitlines()[-1] == "set()"


@pytest.mark.parametrize(
    ("go", "cause"),
    [
        (None, r"needs Go 1\.\d+.* there is no `go` on PATH"),
        ("go1.19.8", r"needs Go 1\.\d+.* says: go version go1\.19\.8"),
        ("go1.999.0", "needs a C compiler"),
    ],
)
def test_a_missing_tool_is_named(tmp_path, go, cause):
    for name in ("setup.py", "go.mod"):
        shutil.copy(ROOT / name, tmp_path)
    if go:
        (tmp_path / "go").write_text(f"#!/bin/sh\necho go version {go} linux/amd64\n")
        (tmp_path / "go").chmod(0o755)
    command = [sys.executable, "setup.py", "build_ext"]
    done = run(command, env={"PATH": str(tmp_path), "CC": "gcc"}, cwd=tmp_path, status=1)
    assert re.search(cause, done.stderr)
    assert "Traceback" not in done.stderr
