"""Sizes and switches, as people write them."""

import re
from decimal import Decimal

SWITCHES = {
    **dict.fromkeys(("1", "true", "yes", "on", "enable"), True),
    **dict.fromkeys(("0", "false", "no", "off", "disable"), False),
}

_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e\+?\d\d?)?)\s*(?:([kmgt])(?:i?b)?|b)?")
_UNITS = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def parse_size(name: str, value: object) -> int:
    """Returns the bytes in a number, or in text such as "1.5 GB". Every unit is binary."""
    if not (match := _SIZE.fullmatch(str(value).strip().lower())):
        raise ValueError(f'{name} must be a size such as 4096 or "4GB", not {value!r}')
    return int(Decimal(match[1]) * _UNITS[match[2]])
