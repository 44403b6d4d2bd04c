"""Classifies each image by how its centre differs in colour from the skin around it."""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 32


def load(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.BILINEAR), np.float32)


def features(pixels):
    """The log of the centre's colour over the rim's. Dividing by the skin makes all tones look alike."""
    centre = pixels[SIDE // 2 - 3 : SIDE // 2 + 3, SIDE // 2 - 3 : SIDE // 2 + 3].reshape(-1, 3)
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return np.log((centre.mean(axis=0) + 1) / (rim.mean(axis=0) + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-i", "--input", type=Path, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    model = json.loads(Path(__file__).with_name("model.json").read_text(encoding="utf-8"))
    classes, centroids = list(model), np.array(list(model.values()))

    rows, total_s = [("image", "label")], 0.0
    for path in sorted(arguments.input.iterdir()):
        pixels = load(path)
        start = time.perf_counter()
        nearest = np.square(centroids - features(pixels)).sum(axis=1).argmin()
        total_s += time.perf_counter() - start
        rows.append((path.name, classes[nearest]))

    with open(arguments.output / "predictions.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    print(f"Total inference time: {total_s:.6f} s")


if __name__ == "__main__":
    main()
