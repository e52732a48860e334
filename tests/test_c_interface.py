"""The header and the library that the wheel ships, used from C."""

import os
import re
import shlex
from pathlib import Path

import mooncake_go as mg
from support import ROOT, python, run

PACKAGE = Path(mg.__file__).parent


def test_a_c_program(tmp_path):
    compiler = shlex.split(os.environ.get("CC", "cc"))
    strictly = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    library = [f"-I{PACKAGE}/include", f"-L{PACKAGE}", f"-Wl,-rpath,{PACKAGE}", "-lmooncake_go"]
    run([*compiler, *strictly, ROOT / "tests/programs/tour.c", *library, "-o", tmp_path / "tour"])
    assert run([tmp_path / "tour"]).stdout == "ok\n"


def test_the_library_exports_what_the_header_declares():
    header = (PACKAGE / "include/mooncake_go.h").read_text()
    declared = re.findall(r"^\w+ (mooncake_go_\w+)\(", header, re.MULTILINE)
    script = """
        import ctypes
        library = ctypes.CDLL(sys.argv[1])
        print([name for name in sys.argv[2:] if not hasattr(library, name)])
    """
    assert declared
    assert run(python(script, PACKAGE / "libmooncake_go.so", *declared)).stdout == "[]\n"
