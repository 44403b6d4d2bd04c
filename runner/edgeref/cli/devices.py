import json
from typing import Annotated

import typer

from edgeref.cli import output
from edgeref.cli.options import JsonOption


def command(
    device: Annotated[str | None, typer.Argument(help="Show this device's whole profile.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the devices, or show one's profile."""
    from edgeref.devices.profiles import known_devices, load_device

    if device:
        keys = load_device(device).model_dump(mode="json")
        if as_json:
            return output.print_json(keys)
        return output.print_table(
            [("KEY", "VALUE"), *((key, json.dumps(value)) for key, value in keys.items())]
        )
    profiles, problems = known_devices()
    for problem in problems:
        output.note(f"warning: {problem}")
    if as_json:
        return output.print_json([profile.model_dump(mode="json") for profile in profiles])
    rows: list[tuple[object, ...]] = [("NAME", "ARCHITECTURE", "PYTHON", "MEMORY", "CORES", "DESCRIPTION")]
    for profile in profiles:
        sandbox = (
            profile.architecture or "native",
            profile.python,
            f"{profile.memory_mb} MB",
            profile.cores or "all",
        )
        rows.append((profile.name, *(["-"] * len(sandbox) if profile.hub else sandbox), profile.description))
    return output.print_table(rows)
