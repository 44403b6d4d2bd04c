"""`edgeref ilsvrc` against a plain one-thread loop, both as whole processes, and its memory."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench_harness import real_file
from benchmarks.ratios import Figure, peak_memory_mb, side_by_side
from edgeref.challenges.registry import load_challenge

_DRAWN, _TIMED, _FEW, _MANY = 200, 3000, 1000, 10_000


def figures(scratch: Path) -> Iterator[Figure]:
    load_challenge("ilsvrc2012").write_sample(scratch / "drawn", _DRAWN, 0)
    files = _data(scratch, _TIMED)
    plain = [sys.executable, Path(__file__).with_name("plain_ilsvrc.py"), *files, scratch / "plain.csv"]
    ours = _command(files, scratch / "ours.csv")
    plain_s, ours_s = side_by_side(lambda: _run(plain), lambda: _run(ours), rounds=3)
    if (scratch / "plain.csv").read_bytes() != (scratch / "ours.csv").read_bytes():
        raise RuntimeError("The two CSV files differ.")
    detail = f"{plain_s:.2f} s against {ours_s:.2f} s for {_TIMED:,} JPEGs of about 500x375"
    yield Figure("speed over a plain loop", plain_s / ours_s, detail, at_least=1.6)
    few_mb, many_mb = (
        peak_memory_mb(_command(_data(scratch, n), scratch / "ours.csv")) for n in (_FEW, _MANY)
    )
    detail = f"{many_mb:.0f} MB for {_MANY:,} images, {few_mb:.0f} MB for {_FEW:,}"
    yield Figure("peak memory at ten times the images", many_mb / few_mb, detail, at_most=1.1)


def _data(scratch: Path, count: int) -> list[Path]:
    """The model, images, truth and labels."""
    drawn = sorted((scratch / "drawn" / "input").iterdir())
    labels = (scratch / "drawn" / "truth" / "ground_truth.txt").read_text().splitlines()
    images, truth = scratch / f"images-{count}", scratch / f"truth-{count}.txt"
    images.mkdir()
    for index in range(count):
        os.link(drawn[index % _DRAWN], images / f"{index:06d}.JPEG")
    truth.write_text("".join(labels[index % _DRAWN] + "\n" for index in range(count)))
    return [real_file("mobilenet_v1_0.25_128_quant.tflite"), images, truth, real_file("imagenet_labels.txt")]


def _command(files: list[Path], output: Path) -> list[str]:
    names = ("model_file", "ground_truth_images_path", "ground_truth_labels", "model_output_labels")
    flags = [f"--{name}={path}" for name, path in zip(names, files, strict=True)]
    return [sys.executable, "-m", "edgeref", "ilsvrc", *flags, f"--output_file_path={output}"]


def _run(command: list) -> None:
    subprocess.run(command, check=True, capture_output=True)
