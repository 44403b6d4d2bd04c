"""Starts a contest's folder."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

import tomlkit

from edgeref.challenges.registry import AnyChallenge, load_challenge
from edgeref.contest.config import CONFIG_NAME
from edgeref.contest.folder import DATABASE_NAME, Contest, require_empty, store_at
from edgeref.contest.readiness import check_data, possible_kinds
from edgeref.contract.manifest import Kind
from edgeref.devices.profiles import load_device
from edgeref.errors import UsageError, blame
from edgeref.formats.folders import entries

_TEXTS = {
    "rules.md": (
        "Each team's best accepted submission is ranked by its score. On a tie, the earlier submission wins.\n\n"
        "A submission that fails costs quota. A fault of the referee does not.\n"
    ),
    "faq.md": (
        "## How do I test my entry?\n\nDownload the track's files, and run the command that is shown with them.\n\n"
        "## Why can I not see the logs of the run on hidden data?\n\nThey could give that data away.\n"
    ),
    "announcements.md": "",
}


def create_contest(
    folder: Path, challenge: str, data: Path, device: str = "cpu", database: str | None = None
) -> None:
    """One track, open at once. Nothing is written unless the challenge, the device and the data are sound."""
    if taken := [name for name in (CONFIG_NAME, DATABASE_NAME) if (folder / name).exists()]:
        raise UsageError(f"{folder} has a {taken[0]} already. Choose another folder.")
    loaded, profile = load_challenge(challenge), load_device(device)
    check_data(loaded, data, needs_inputs=False, decode_truth=True)
    kinds: list[Kind] = possible_kinds(loaded, profile)
    with blame(UsageError):
        has_inputs = _has_inputs(loaded, data)
    if not has_inputs and "predictions" in kinds:
        kinds = ["predictions"]
    elif loaded.settings.max_seconds_per_image:
        # Finished predictions would slip past the speed bar.
        kinds = [kind for kind in kinds if kind != "predictions"]
    if not kinds:
        raise UsageError(f"No submission to {loaded.name} can run on {profile.name}. Choose another device.")
    check_data(loaded, data, needs_inputs=kinds != ["predictions"], decode_truth=False)
    values = {
        "title": loaded.title if loaded.name == loaded.base_name else loaded.name,
        "name": "-".join(re.findall(r"[A-Za-z0-9._]+", loaded.name)).lstrip("._-")[:64] or "main",
        "challenge": _absolute_if_file(challenge),
        "device": _absolute_if_file(device),
        "data": _path_to_write(data, folder),
        "kinds": kinds,
        "clock": "measured" if "program" in kinds else "reported",
    }
    _write(folder, {key: tomlkit.item(value).as_string() for key, value in values.items()}, database)


def _has_inputs(challenge: AnyChallenge, data: Path) -> bool:
    inputs = challenge.locate(data).inputs
    return inputs is not None and inputs.is_dir() and bool(entries(inputs))


def _write(folder: Path, values: dict[str, str], database: str | None) -> None:
    line = '# database = "postgresql://edgeref@localhost/edgeref"'
    if database:
        line = f"database = {tomlkit.item(database).as_string()}"
    template = Template(files("edgeref.contest").joinpath("template.toml").read_text(encoding="utf-8"))
    try:
        # It will hold the teams' code and the logs of runs on hidden data.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        require_empty(store_at(folder, database))
        (folder / CONFIG_NAME).write_text(template.substitute(values, database=line), encoding="utf-8")
        for name, text in _TEXTS.items():
            if not (folder / name).exists():
                (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    Contest(folder).store.close()


def _absolute_if_file(name: str) -> str:
    return str(Path(name).expanduser().resolve()) if name.lower().endswith(".toml") else name


def _path_to_write(path: Path, folder: Path) -> str:
    """Data inside the contest's folder moves with it."""
    path, folder = path.resolve(), folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
