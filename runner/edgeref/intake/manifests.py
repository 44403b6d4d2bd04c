"""Reads or infers a submission's manifest, and checks what it refers to."""

from pathlib import Path, PurePosixPath

from edgeref.contract.manifest import MANIFEST_NAME, Manifest
from edgeref.contract.models import validate
from edgeref.errors import FormatError
from edgeref.formats.archives import check_zip
from edgeref.formats.documents import read_json
from edgeref.formats.folders import child_named, entries, normal_name, split_suffix, unwrap, walk
from edgeref.intake.bare_files import bare_kind
from edgeref.intake.snapshot import LIMITS
from edgeref.messages import excerpt, first_few

_SCRIPT_SUFFIXES = (".py", ".pyz", ".sh")
_EXAMPLE = '{"schema_version": 1, "command": ["python3", "main.py"]}'


def find_manifest(snapshot: Path) -> tuple[Path, Manifest]:
    """The submission's top folder, and its manifest with every file named as it is on disk."""
    folder = unwrap(snapshot)
    written = child_named(folder, MANIFEST_NAME)
    document = read_json(written) if written else _inferred(folder)
    manifest = validate(Manifest, document, MANIFEST_NAME)
    resolved: dict[str, object] = {}
    for key in ("model", "predictions", "requirements"):
        if (name := getattr(manifest, key)) is not None:
            resolved[key] = _existing(folder, name, key, may_be_folder=key == "predictions")
    if manifest.command:
        resolved["command"] = _checked_command(folder, manifest.command)
    return folder, manifest.model_copy(update=resolved)


def _inferred(folder: Path) -> dict[str, object]:
    present = entries(folder)
    if main := child_named(folder, "__main__.py", "main.py"):
        return {"schema_version": 1, "command": ["python3", main.name]}
    if len(present) == 1 and (kind := bare_kind(present[0].name)):
        name = present[0].name
        described: dict[str, object] = (
            {"command": ["python3", f"./{name}"]} if kind == "program" else {kind: name}
        )
        return {"schema_version": 1, **described}
    found = f"It holds {first_few(entry.name for entry in present)}." if present else "It is empty."
    deeper = (name for name, entry in walk(folder, follow_links=False) if entry.name == MANIFEST_NAME)
    if misplaced := next(deeper, None):
        found += f" If {excerpt(misplaced)} is the manifest, submit the folder that holds it."
    raise FormatError(
        f"The submission has no {MANIFEST_NAME}, __main__.py or main.py at its top, and is no single .pyz, "
        f"model or predictions file. {found} Add a {MANIFEST_NAME} such as {_EXAMPLE}."
    )


def _existing(folder: Path, name: str, key: str, *, may_be_folder: bool = False) -> str:
    path = folder
    for part in PurePosixPath(name).parts:
        present = {normal_name(entry.name): entry.name for entry in entries(path)} if path.is_dir() else {}
        if normal_name(part) not in present:
            near = next((found for found in present if found.lower() == normal_name(part).lower()), None)
            advice = f"Did you mean '{excerpt(near)}'?" if near else "Submit the whole folder, or correct it."
            raise FormatError(f"'{key}' names {excerpt(name)}, which is not in the submission. {advice}")
        path /= present[normal_name(part)]
    if not (path.is_file() or may_be_folder):
        raise FormatError(f"'{key}' names {excerpt(name)}, which is a folder. Name a file.")
    return path.relative_to(folder).as_posix()


def _checked_command(folder: Path, command: list[str]) -> list[str]:
    """Only the program and the script that follows it can be told from other arguments."""
    program = command[0]
    is_own_file = any(entry.name == program and entry.is_file() for entry in entries(folder))
    if " " in program and "/" not in program and not is_own_file:
        raise FormatError(
            f"'command' starts with '{excerpt(program)}', which no shell will split. Make each word an item "
            f"of the list, as in {_EXAMPLE}."
        )
    checked = list(command)
    for position, argument in enumerate(command[:2]):
        suffix = split_suffix(argument)[1]
        is_file = suffix in _SCRIPT_SUFFIXES or (position == 0 and (is_own_file or "/" in argument))
        if is_file and not argument.startswith(("/", "-")):
            name = _existing(folder, argument.replace("\\", "/"), "command")
            checked[position] = f"./{name}" if position == 0 or name.startswith("-") else name
            if suffix == ".pyz":
                _check_zipapp(folder / name)
    return ["python3", *checked] if split_suffix(program)[1] in (".py", ".pyz") else checked


def _check_zipapp(path: Path) -> None:
    if not {"__main__.py", "__main__.pyc"} & set(check_zip(path, LIMITS)):
        raise FormatError(
            f"{excerpt(path.name)} has no __main__.py at its top. Build it with `python -m zipapp FOLDER`."
        )
