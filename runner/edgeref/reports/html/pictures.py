"""Thumbnails as data URIs. They are encoded afresh, so no byte of a submission's file reaches the page."""

import base64
import io
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import Image

_SIDE = 384


def photograph(path: Path) -> str | None:
    """None where the file is no image."""
    try:
        with Image.open(path, formats=["PNG", "JPEG", "BMP"]) as image:
            image.thumbnail((_SIDE, _SIDE))
            return _uri(image.convert("RGB"), "jpeg")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def flat_colours(rgb: NDArray[Any]) -> str:
    """For label maps, whose colours must not blend."""
    image = Image.fromarray(rgb)
    image.thumbnail((512, 512), Image.Resampling.NEAREST, None)
    return _uri(image, "png")


def smooth_colours(rgb: NDArray[Any]) -> str:
    image = Image.fromarray(rgb)
    image.thumbnail((_SIDE, _SIDE))
    return _uri(image, "jpeg")


def _uri(image: Image.Image, kind: str) -> str:
    content = io.BytesIO()
    image.save(content, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
