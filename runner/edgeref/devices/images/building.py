"""Builds a device's image: its base, then its pinned wheels, copied in from the host."""

import shutil
from pathlib import Path
from typing import Any

from edgeref.contract.device import DeviceProfile
from edgeref.devices.engine import Engine
from edgeref.devices.images.bases import DEBIAN_REPOSITORY, obtain_base
from edgeref.devices.images.bytecode import compile_on_host, compile_step
from edgeref.devices.images.context import build
from edgeref.devices.images.wheels import PipFailure, Platform, run_pip
from edgeref.devices.recipe import DEVICE_PACKAGES, PINS_NAME, SUBMISSION_PACKAGES, Recipe
from edgeref.errors import SandboxUnavailable
from edgeref.progress import Progress
from edgeref.workspace import workspace

# A .pth file, unlike PYTHONPATH, holds under `python -I`. Both folders go ahead of the base's own packages.
_PATH_FILE = (
    "import os, site, sys; "
    f"folders = list(filter(os.path.isdir, [{SUBMISSION_PACKAGES!r}, {DEVICE_PACKAGES!r}])); "
    "first = [path.endswith('-packages') for path in sys.path].index(True); "
    "sys.path[first:first] = folders; list(map(site.addsitedir, folders))\n"
)


def build_device_image(engine: Engine, device: DeviceProfile, tag: str, progress: Progress) -> dict[str, Any]:
    recipe = Recipe.named(device.image)
    settings = recipe.settings
    architecture = device.architecture or engine.architecture
    base = obtain_base(engine, device, settings, progress)
    with workspace() as scratch:
        context = scratch / "context"
        for name, path in recipe.files.items():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, context / name)
            (context / name).chmod(path.stat().st_mode | 0o600)
        with progress.task(f"Fetching the wheels of the {device.name} image"):
            _fill_overlay(context, Platform(architecture, settings.python, settings.glibc))
        with progress.task(f"Building the {device.name} image"):
            compiled = compile_on_host(context / "overlay", DEVICE_PACKAGES, settings.python)
            # The official Python image ships its standard library without bytecode.
            step = compile_step(
                [] if compiled else [DEVICE_PACKAGES],
                standard_library=not (compiled and base.startswith(DEBIAN_REPOSITORY)),
            )
            with (context / "Dockerfile").open("a") as dockerfile:
                dockerfile.write("\n" + step)
            return build(engine, context, tag, architecture, base)


def _fill_overlay(context: Path, platform: Platform) -> None:
    overlay = context / "overlay"
    # Python's own build reads site-packages; Debian's and Ubuntu's read dist-packages.
    for name in ("site-packages", "dist-packages"):
        site = overlay / f"usr/local/lib/python{platform.python}" / name
        site.mkdir(parents=True, exist_ok=True)
        (site / "edgeref.pth").write_text(_PATH_FILE)
    packages = Path(f"{overlay}{DEVICE_PACKAGES}")
    packages.mkdir(parents=True, exist_ok=True)
    if not (context / PINS_NAME).exists():
        return
    try:
        options = ["--no-deps", "--no-compile", "--no-user", "--requirement", str(context / PINS_NAME)]
        run_pip(platform, "install", *options, "--target", packages)
    except PipFailure as error:
        raise SandboxUnavailable(
            f"pip could not fetch the image's wheels for {platform}: {error}. Check the network and pip's "
            "index, or get the finished image from another machine with `edgeref image load`."
        ) from None
