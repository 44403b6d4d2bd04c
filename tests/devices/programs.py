"""Submissions and wheels that the tests make."""

import json
import textwrap
import zipfile

CHALLENGE = "lpcvc2023-segmentation"
LENIENT = {"min_dice": 0}

_PROBING = """
import json, os, sys
from PIL import Image
facts = {{}}
{body}
for name in os.listdir(sys.argv[2]):
    Image.new("L", (512, 512)).save(os.path.join(sys.argv[4], name))
print(json.dumps(facts))
print("Total inference time: 0.001 s")
"""


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def program(folder, files, **manifest):
    keys = {"schema_version": 1, "command": ["python3", "main.py"]} | manifest
    if "requirements.txt" in files:
        keys["requirements"] = "requirements.txt"
    return write_files(folder, {"submission.json": json.dumps(keys), **files})


def probing_program(folder, body, files=None, **manifest):
    """A valid entry, whose `body` fills the dictionary `facts`."""
    return program(
        folder, {"main.py": _PROBING.format(body=textwrap.dedent(body)), **(files or {})}, **manifest
    )


def write_wheel(folder, name, version="1.0", *, tag="py3-none-any", requires=(), files=None):
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    information = f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(
            f"{information}/METADATA", "\n".join([*lines, *(f"Requires-Dist: {r}" for r in requires)])
        )
        wheel.writestr(f"{information}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{information}/RECORD", "")
        for member, content in (files or {f"{name}.py": f"VERSION = {version!r}\n"}).items():
            wheel.writestr(member, content)
    return path


def use_only_wheels_in(folder, monkeypatch):
    folder.mkdir(exist_ok=True)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder
