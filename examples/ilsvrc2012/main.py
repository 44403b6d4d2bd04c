"""Names the object in each image by its colour and shape: the nearest of the class means in model.json."""

import argparse
import csv
import json
import os
import time

import numpy as np
from PIL import Image


def load(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").reduce(3).convert("HSV"), np.float64) / 255


def features(hsv):
    """The hue of the saturated pixels, how long their patch is, and how far it is from an ellipse."""
    rows, columns = np.nonzero(hsv[..., 1] > 0.45)
    if len(rows) < 10:
        return np.zeros(4)
    hue = np.exp(2j * np.pi * hsv[rows, columns, 0]).mean()
    narrow, wide = np.linalg.eigvalsh(np.cov(rows, columns)) + 1 / 12
    fullness = len(rows) / (4 * np.pi * np.sqrt(narrow * wide))
    return np.array([hue.real, hue.imag, np.log(wide / narrow) / 2, fullness])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("-i", dest="inputs", required=True)
    parser.add_argument("-o", dest="outputs", required=True)
    arguments = parser.parse_args()
    with open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "model.json")) as file:
        model = json.load(file)
    names = list(model["means"])
    means, spread = np.array([model["means"][name] for name in names]), np.array(model["spread"])

    total_s = 0.0
    with open(os.path.join(arguments.outputs, "predictions.csv"), "w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["image"] + ["top{}".format(rank) for rank in range(1, 11)])
        for image in sorted(os.listdir(arguments.inputs)):
            hsv = load(os.path.join(arguments.inputs, image))
            start = time.perf_counter()
            distances = (((features(hsv) - means) / spread) ** 2).sum(axis=1)
            best = np.argsort(distances)[:10]
            total_s += time.perf_counter() - start
            table.writerow([image] + [names[index] for index in best])
    print("Total inference time: {:.6f} s".format(total_s))


if __name__ == "__main__":
    main()
