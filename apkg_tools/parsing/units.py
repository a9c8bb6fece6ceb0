"""Sizes, durations and CPU shares, as people type them."""

import re
from decimal import Decimal

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_QUANTITY = re.compile(rf"({_NUMBER})\s*([a-z]*)")
_SIZE_UNIT = re.compile(r"([kmgt])i?b?|b|bytes?")
_DURATION = re.compile(rf"(?:{_NUMBER}\s*[a-z]+\s*)+")
_SIZE_PREFIXES = "kmgt"
_SECONDS_IN = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), Decimal("0.001")),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), Decimal(1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), Decimal(60)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), Decimal(3600)),
    **dict.fromkeys(("d", "day", "days"), Decimal(86400)),
}


def parse_size(text: str) -> int:
    """Bytes in `512MB`, `512Mi` or `1.5G`. Every unit is a power of 1024."""
    text = text.strip()
    quantity = _QUANTITY.fullmatch(text.lower())
    if quantity and not quantity[2]:
        raise ValueError(f"{text} needs a unit. Write {text}MB, {text}GB or {text}B.")
    unit = _SIZE_UNIT.fullmatch(quantity[2]) if quantity else None
    if not quantity or not unit:
        raise ValueError(f"{text!r} is not a size. Write it like 512MB or 1.5GB.")
    power = _SIZE_PREFIXES.index(unit[1]) + 1 if unit[1] else 0
    return int(Decimal(quantity[1]) * 1024**power)


def parse_duration(text: str) -> float:
    """Seconds in `30s`, `5m` or `1h30m`. A bare number is seconds."""
    lowered = text.strip().lower()
    if re.fullmatch(_NUMBER, lowered):
        return float(lowered)
    parts = _QUANTITY.findall(lowered) if _DURATION.fullmatch(lowered) else []
    if not parts or any(unit not in _SECONDS_IN for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration. Write it like 30s, 5m or 1h30m.")
    return float(sum(Decimal(number) * _SECONDS_IN[unit] for number, unit in parts))


def parse_cpu(text: str) -> float:
    """Cores in `0.25` or `250m`."""
    quantity = _QUANTITY.fullmatch(text.strip())
    if not quantity or quantity[2] not in ("", "m"):
        raise ValueError(f"{text!r} is not a number of cores. Write it like 2, 0.25 or 250m.")
    return float(Decimal(quantity[1]) / (1000 if quantity[2] else 1))


def format_size(size: float) -> str:
    """A short form that `parse_size` reads: `512MB`, `1.5GB`, `12B`."""
    for unit in ("B", "KB", "MB", "GB"):
        if round(size, 1) < 1024:
            return f"{round(size, 1):g}{unit}"
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + "TB"


def format_duration(seconds: float) -> str:
    """In the largest unit that fits whole, as `parse_duration` reads it: `30d`, `90s`, `0.25s`."""
    for unit in "dhm":
        count, rest = divmod(seconds, int(_SECONDS_IN[unit]))
        if count and not rest:
            return f"{count:.0f}{unit}"
    return f"{seconds:f}".rstrip("0").removesuffix(".") + "s"
