from pathlib import Path
from typing import Annotated

import typer

from edgeref.cli import output
from edgeref.cli.options import JsonOption


def command(
    run_dir: Annotated[Path, typer.Argument(help="A folder that --out wrote.", show_default=False)],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to write the page, instead of RUN_DIR/report.html."),
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a Markdown summary.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the data is, if it has moved.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run's report as one HTML file that works offline."""
    from edgeref.messages import printable
    from edgeref.reports.saving import save_reports

    written = save_reports(run_dir, html=out, markdown=markdown, junit=junit, data=data)
    if as_json:
        output.print_json({name: str(path) for name, path in written.items()})
    else:
        print(printable("\n".join(map(str, written.values()))))
