"""How figures are written for people. What is unknown is a dash."""

import math

UNKNOWN = "-"


def number(value: float | None) -> str:
    """Four significant digits, and no more than four decimals."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    size = abs(value)
    if 0 < size < 0.001:
        return f"{value:.2g}"
    return f"{value:,.{4 if size <= 1 else max(0, 3 - int(math.log10(size)))}f}"


def signed(value: float) -> str:
    return ("+" if value > 0 else "") + number(value)


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return UNKNOWN
    return f"{100 * share:.2g}%" if 0 < share < 0.001 else f"{share:.1%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    return f"{seconds * 1000:.4g} ms" if seconds < 1 else f"{seconds:,.{3 if seconds < 10 else 1}f} s"


def span(bounds: tuple[float, float] | None) -> str:
    return f"{number(bounds[0])} to {number(bounds[1])}" if bounds else UNKNOWN
