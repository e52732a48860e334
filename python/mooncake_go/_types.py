"""The types of arguments, for annotations."""

from collections.abc import Sequence
from typing import Any, TypeAlias

Key: TypeAlias = str | bytes

# An object with the buffer protocol, a torch tensor, or a list of them. Before Python 3.12
# no type says so.
Buffers: TypeAlias = Any

# (offset, length) pairs. None is the whole object.
Ranges: TypeAlias = Sequence[tuple[int, int]] | None
