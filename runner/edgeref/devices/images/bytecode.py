"""Compiles an image's Python files in advance, since a container's root is read-only."""

import json
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

_COMPILE_TIMEOUT_S = 900


def compile_on_host(root: Path, folder: str, python: str) -> bool:
    """Compile `folder` of the tree at `root`, if this interpreter writes the bytecode that `python` reads."""
    if sys.implementation.cache_tag != "cpython-" + python.replace(".", ""):
        return False
    command = [sys.executable, "-I", "-S", "-m", "compileall", "-qq", "-j0", "-x", r"/tests?/"]
    command += ["--invalidation-mode", "unchecked-hash", "-d", folder, f"{root}{folder}"]
    # Packages ship files that are not meant to compile, so the exit status says nothing.
    subprocess.run(command, capture_output=True, timeout=_COMPILE_TIMEOUT_S)
    return True


def compile_step(folders: Iterable[str], *, standard_library: bool) -> str:
    """A Dockerfile line for what the host could not compile. With -I -S no package's own code runs."""
    listed = [*map(repr, folders), *(["os.path.dirname(os.__file__)"] if standard_library else [])]
    program = (
        "import compileall, os, re; [compileall.compile_dir(folder, quiet=2, rx=re.compile('/tests?/')) "
        f"for folder in [{', '.join(listed)}]]"
    )
    return f"RUN {json.dumps(['python3', '-I', '-S', '-c', program])}\n" if listed else ""
