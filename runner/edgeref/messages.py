"""The pieces that messages are made of, safe for text that a submission chose."""

from collections.abc import Iterable, Sequence

_SHOWN = 3


def printable(text: str) -> str:
    """Spell out control characters, direction overrides and undecodable bytes. Lines and tabs stay."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def excerpt(text: object, limit: int = 120) -> str:
    """An untrusted name or value as one short, printable line."""
    line = printable(str(text)[: limit + 1]).replace("\n", "\\n").replace("\t", " ")
    return line if len(line) <= limit else line[:limit] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Iterable[object]) -> str:
    """For example `a, b, c and 12 more`."""
    listed = list(names)
    shown = ", ".join(excerpt(name) for name in listed[:_SHOWN])
    return f"{shown} and {len(listed) - _SHOWN:,} more" if len(listed) > _SHOWN else shown


def summarise(problems: Sequence[str]) -> str:
    """The first few problems, each a whole sentence, and a count of the rest."""
    rest = len(problems) - _SHOWN
    return "\n".join([*problems[:_SHOWN], *([f"And {counted(rest, 'more problem')}."] if rest > 0 else [])])


def unknown(noun: str, given: str, known: Iterable[str]) -> str:
    """Say that `given` is no known `noun`, and suggest its near match or list the choices."""
    import difflib

    choices = sorted(known)
    near = difflib.get_close_matches(given[:100].lower(), choices, n=1)
    near = near or [choice for choice in choices if given and given.lower() in choice.lower()][:1]
    advice = f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(choices)}."
    return f"There is no {noun} '{excerpt(given)}'. {advice}"
