"""Runs pip for another platform: `python pip_for_platform.py MARKERS_JSON PIP_ARGUMENTS...`.

pip's --platform chooses wheels, but it still evaluates markers for the machine that it runs on
(https://github.com/pypa/pip/issues/11664). And --only-binary does not stop it from building, and so running,
a dependency that a wheel gives as a URL. Both are mended in pip's own copy of `packaging`.
"""

import importlib
import json
import os
import runpy
import sys
from typing import Any


def main() -> None:
    markers: Any = importlib.import_module("pip._vendor.packaging.markers")
    requirement: Any = importlib.import_module("pip._vendor.packaging.requirements").Requirement
    environment = {**markers.default_environment(), **json.loads(sys.argv.pop(1))}
    parse = requirement.__init__

    def parse_refusing_urls(self: Any, text: str) -> None:
        parse(self, text)
        if self.url:
            print(f"ERROR: a package depends on {self.name} by URL, which is not allowed", file=sys.stderr)
            os._exit(1)  # pip catches every exception, and goes on after some

    markers.default_environment = environment.copy
    requirement.__init__ = parse_refusing_urls
    runpy.run_module("pip", run_name="__main__")


if __name__ == "__main__":
    main()
