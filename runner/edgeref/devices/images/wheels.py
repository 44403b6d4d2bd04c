"""The host's pip, choosing wheels for another platform. Wheels are unpacked, so none of their code runs."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from edgeref.errors import EdgerefError
from edgeref.messages import excerpt

_PIP_TIMEOUT_S = 1800
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_OLDEST_GLIBC_MINOR = 5
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


class PipFailure(EdgerefError):
    """pip's own account of why it stopped."""


@dataclass(frozen=True)
class Platform:
    architecture: str
    python: str
    glibc: str

    @property
    def machine(self) -> str:
        return _MACHINES[self.architecture]

    @property
    def tags(self) -> list[str]:
        """Newest first. pip does not infer the older `manylinux_2_N` tags from a newer one."""
        names = []
        for minor in range(int(self.glibc.split(".")[1]), _OLDEST_GLIBC_MINOR - 1, -1):
            names += [f"manylinux_2_{minor}", *([_OLD_NAMES[minor]] if minor in _OLD_NAMES else [])]
        return [f"{name}_{self.machine}" for name in names]

    @property
    def pip_options(self) -> list[str]:
        options = ["--only-binary=:all:", "--implementation=cp", f"--python-version={self.python}"]
        return options + [f"--platform={tag}" for tag in self.tags]

    def __str__(self) -> str:
        return f"Python {self.python} on {self.machine} with glibc {self.glibc}"


def run_pip(*arguments: str | Path) -> str:
    """pip's standard output. The user's own pip settings choose the index."""
    command = [sys.executable, "-P", "-m", "pip", "--no-input", "--disable-pip-version-check", *arguments]
    try:
        ended = subprocess.run(command, capture_output=True, errors="replace", timeout=_PIP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise PipFailure(f"pip did not finish in {_PIP_TIMEOUT_S} s") from None
    if ended.returncode:
        lines = ended.stderr.strip().splitlines()
        errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
        raise PipFailure(excerpt((errors or lines or ["pip failed"])[-1].rstrip("."), 300))
    return str(ended.stdout)


def unpack_wheels(platform: Platform, target: Path, *wanted: str | Path) -> None:
    """Install exactly `wanted`, which is pip's arguments, into `target`."""
    options = ["--quiet", "--no-deps", "--no-compile", "--no-user", *platform.pip_options]
    run_pip("install", *options, "--target", target, *wanted)
