"""Runs each bench_NAME.py, whose `figures(scratch)` yields `Figure`s. Exits 1 when a target is missed."""

import importlib
import sys
import tempfile
from pathlib import Path

from benchmarks.ratios import use_two_cores


def main(names: list[str]) -> int:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(names).difference(known):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    use_two_cores()
    missed = False
    for name in names or known:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(prefix="edgeref-benchmark-") as scratch:
            for figure in importlib.import_module(f"benchmarks.bench_{name}").figures(Path(scratch)):
                print(f"  {figure}", flush=True)
                missed |= not figure.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
