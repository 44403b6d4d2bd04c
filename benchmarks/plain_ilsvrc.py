"""The loop that anyone would write with NumPy: plain_ilsvrc.py MODEL IMAGES TRUTH LABELS CSV"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image


def prepare(path: Path, side: int) -> np.ndarray:
    pixels = np.asarray(Image.open(path).convert("RGB"))
    (top, height), (left, width) = ((int(n / 16 + 0.5), int(n * 0.875 + 0.5)) for n in pixels.shape[:2])
    pixels = pixels[top : top + height, left : left + width]
    y, x = (np.arange(side, dtype=np.float32) * np.float32(n / side) for n in (height, width))
    y0, x0 = y.astype(int), x.astype(int)
    y1, x1 = np.minimum(y0 + 1, height - 1), np.minimum(x0 + 1, width - 1)
    down, across = (y % 1)[:, None, None], (x % 1)[None, :, None]
    upper, lower = pixels[y0], pixels[y1]
    return (
        upper[:, x0] * (1 - down) * (1 - across)
        + lower[:, x0] * down * (1 - across)
        + upper[:, x1] * (1 - down) * across
        + lower[:, x1] * down * across
    ).astype(np.uint8)[None]


def main(model: Path, images: Path, truth: Path, labels: Path, table: Path) -> None:
    names = [line.split(",")[0] for line in labels.read_text().splitlines()]
    interpreter = Interpreter(str(model), num_threads=1)
    interpreter.allocate_tensors()
    [source], [scores] = interpreter.get_input_details(), interpreter.get_output_details()
    hits = np.zeros(10)
    with table.open("w") as file:
        print(", ".join(f"Top {k}" for k in range(1, 11)), file=file)
        pairs = zip(sorted(images.iterdir()), truth.read_text().splitlines(), strict=True)
        for seen, (path, name) in enumerate(pairs, 1):
            interpreter.set_tensor(source["index"], prepare(path, source["shape"][1]))
            interpreter.invoke()
            best = np.argsort(-interpreter.get_tensor(scores["index"])[0].astype(int), kind="stable")[:10]
            hits += np.cumsum([names[index] == name for index in best]) > 0
            print(", ".join(f"{100 * count / seen:.3f}" for count in hits), file=file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
