import json
from typing import Annotated

import typer

from edgeref.cli import output
from edgeref.cli.options import JsonOption


def command(
    challenge: Annotated[str | None, typer.Argument(help="Show this challenge's settings.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the challenges, or show one's settings."""
    from edgeref.challenges.registry import challenge_names, load_challenge, summary
    from edgeref.errors import UsageError

    if challenge:
        rules = load_challenge(challenge)
        if as_json:
            return output.print_json(summary(rules))
        fields = type(rules.settings).model_fields
        values = rules.settings.model_dump(mode="json")
        print(f"{rules.title}\n")
        for name, value in values.items():
            print(f"{name} = {json.dumps(value)}\n    {fields[name].description or ''}".rstrip())
        return None
    listed = []
    for name in challenge_names():
        try:
            listed.append(summary(load_challenge(name)))
        except UsageError as error:
            output.note(f"warning: {error}")
    if as_json:
        return output.print_json(listed)
    rows = [(entry["name"], entry["accuracy_metric"], entry["title"]) for entry in listed]
    return output.print_table([("NAME", "METRIC", "CONTEST"), *rows])
