"""What an image is built on: the recipe's own base, or one made here from Debian's packages."""

import os
import shutil
import subprocess
from pathlib import Path

from docker.errors import DockerException
from requests import RequestException

from edgeref.contract.device import DeviceProfile
from edgeref.devices.engine import Engine
from edgeref.devices.images.bytecode import compile_on_host
from edgeref.devices.images.context import build, write_tar
from edgeref.devices.images.store import inspect
from edgeref.devices.options import require_host
from edgeref.devices.recipe import BUILDER_VERSION, Settings
from edgeref.errors import SandboxUnavailable, UsageError
from edgeref.messages import excerpt
from edgeref.progress import Progress
from edgeref.workspace import workspace

BASE_VARIABLE = "EDGEREF_IMAGE_BASE"
DEBIAN_REPOSITORY = "edgeref-debian"

_PACKAGES = "base-files,base-passwd,bash,coreutils,dash,findutils,grep,libgomp1,libstdc++6,mawk,python3,sed"
_BOOTSTRAP_TIMEOUT_S = 1800
_UNUSED = ["dev", "usr/share/info", "usr/share/locale", "usr/share/man", "var/cache", "var/lib/apt"]
_DOCKERFILE = (
    "FROM scratch\nADD root.tar /\nENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n"
)


def obtain_base(engine: Engine, device: DeviceProfile, settings: Settings, progress: Progress) -> str:
    """The name of a base that the engine now holds, of the right architecture."""
    architecture = device.architecture or engine.architecture
    official = {str(key): name for key, name in settings.base.items()}.get(architecture)
    if official is None:
        raise UsageError(
            f"This device's image has a base for {' and '.join(settings.base)}, and none for {architecture}. "
            "Set `architecture` in its profile, or add a base to its image.toml."
        )
    may_pull = _may_pull()
    if (may_pull or not settings.debian) and _holds(engine, official, architecture):
        return official
    # A Jetson's base is gigabytes that could never run on another machine.
    require_host(device)
    reason = _pull(engine, official, architecture, progress) if may_pull else f"{BASE_VARIABLE} is debian"
    if reason is None:
        return official
    if settings.debian and shutil.which("mmdebstrap"):
        return _debian_base(engine, settings.debian, settings.python, architecture, progress)
    stand_in = " On Debian or Ubuntu, `sudo apt install mmdebstrap` lets edgeref make a base itself."
    raise SandboxUnavailable(
        f"The base image {official} was not pulled: {reason}. Pull it with `docker pull {official}`, or get "
        f"the finished image from another machine with `edgeref image save` and `edgeref image load`."
        f"{stand_in if settings.debian else ''}"
    )


def _may_pull() -> bool:
    choice = os.environ.get(BASE_VARIABLE, "").strip().lower()
    if choice not in ("", "official", "debian"):
        raise UsageError(
            f"{BASE_VARIABLE} is '{excerpt(choice)}'. Set it to debian or official, or unset it."
        )
    return choice != "debian"


def _holds(engine: Engine, name: str, architecture: str) -> bool:
    return (inspect(engine, name) or {}).get("Architecture") == architecture


def _pull(engine: Engine, name: str, architecture: str, progress: Progress) -> str | None:
    """Why the image could not be pulled, or None when it was."""
    platform = None if architecture == engine.architecture else f"linux/{architecture}"
    try:
        with progress.task(f"Pulling {name}"):
            for event in engine.api.pull(name, stream=True, decode=True, platform=platform):
                if "error" in event:
                    return excerpt(event["error"], 200)
    except (DockerException, RequestException) as error:
        return excerpt(getattr(error, "explanation", None) or error, 200)
    return None if _holds(engine, name, architecture) else f"it has no {architecture} variant"


def _debian_base(engine: Engine, suite: str, python: str, architecture: str, progress: Progress) -> str:
    tag = f"{DEBIAN_REPOSITORY}:{suite}-{architecture}-{BUILDER_VERSION}"
    if _holds(engine, tag, architecture):
        return tag
    with progress.task(f"Making a Debian {suite} base for {architecture}"), workspace() as scratch:
        root, context = scratch / "root", scratch / "context"
        _extract_packages(suite, architecture, root)
        _configure(root)
        compile_on_host(root, f"/usr/lib/python{python}", python)
        context.mkdir()
        (context / "Dockerfile").write_text(_DOCKERFILE)
        with (context / "root.tar").open("wb") as archive:
            write_tar(root, archive)
        build(engine, context, tag, architecture)
    return tag


def _extract_packages(suite: str, architecture: str, root: Path) -> None:
    # Extracting runs no maintainer script, so it needs neither root nor emulation.
    mode = "root" if os.geteuid() == 0 else "chrootless"
    command = ["mmdebstrap", "--variant=extract", f"--mode={mode}", f"--arch={architecture}"]
    command += [f"--include={_PACKAGES}", '--aptopt=APT::Sandbox::User "root"', suite, str(root)]
    try:
        ended = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_BOOTSTRAP_TIMEOUT_S,
        )
        errors = [line for line in ended.stderr.splitlines() if line.startswith("E:")]
        problem = (errors or ["it gave no reason"])[0] if ended.returncode else None
    except subprocess.TimeoutExpired:
        problem = f"it did not finish in {_BOOTSTRAP_TIMEOUT_S} s"
    if problem:
        raise SandboxUnavailable(
            f"mmdebstrap could not make a Debian base: {excerpt(problem, 300)}. Check the network and that "
            "debian-archive-keyring is installed, or get the finished image with `edgeref image load`."
        )


def _configure(root: Path) -> None:
    """Do the little that the packages' installation scripts would have done."""
    for name in ("passwd", "group"):
        shutil.copyfile(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    (root / "usr/bin/python").symlink_to("python3")
    (root / "usr/bin/awk").symlink_to("mawk")
    for name in _UNUSED:
        shutil.rmtree(root / name, ignore_errors=True)
