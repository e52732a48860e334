"""Each engine's tests need that engine's environment, which the Makefile here provides."""

import os
from pathlib import Path

collect_ignore = [
    path.name
    for path in Path(__file__).parent.iterdir()
    if path.is_dir() and path.name != os.environ.get("ENGINE_UNDER_TEST")
]
