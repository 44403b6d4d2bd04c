"""Small JSON and TOML documents: manifests, settings, profiles and results."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from edgeref.errors import FormatError
from edgeref.formats.text import read_text
from edgeref.messages import excerpt

DOCUMENT_LIMIT_MB = 1


def read_json(path: Path, limit_mb: int = DOCUMENT_LIMIT_MB) -> Any:
    """A JSON document. A repeated key is an error, since either value might be the one that was meant."""
    name = excerpt(path.name)

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) != len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise FormatError(f"{name} has the key '{excerpt(key)}' more than once. Keep one.")
        return mapping

    try:
        return json.loads(read_text(path, limit_mb), object_pairs_hook=without_repeats)
    except ValueError as error:
        raise FormatError(
            f"{name} is not valid JSON: {excerpt(error)}. JSON needs double quotes, and allows no comments "
            "or trailing commas."
        ) from None
    except RecursionError:
        raise FormatError(f"{name} is nested too deeply. Check that it is the right file.") from None


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    name = excerpt(path.name)
    try:
        return tomllib.loads(read_text(path, DOCUMENT_LIMIT_MB))
    except ValueError as error:
        raise FormatError(f"{name} is not valid TOML: {excerpt(error)}. Correct that line.") from None
    except RecursionError:
        raise FormatError(f"{name} is nested too deeply. Check that it is the right file.") from None
