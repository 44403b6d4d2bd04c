"""Segments each image of the input folder, and prints the total inference time."""

import argparse
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

SIZE = 512
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
# A class that is not in an image scores 0 there, however few pixels claim it.
LEAST_CELLS = 16


def prepare(image):
    pixels = np.asarray(image.convert("RGB").resize((SIZE, SIZE), Image.BILINEAR), np.float32)
    return ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].copy()


def classify(logits):
    """The best class for each cell, among the classes that win enough cells."""
    cells = np.bincount(logits.argmax(0).ravel(), minlength=len(logits))
    logits[cells < LEAST_CELLS] = -np.inf
    return logits.argmax(0).astype(np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-i", "--input", type=Path, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    folders = parser.parse_args()

    session = onnxruntime.InferenceSession(str(Path(__file__).with_name("model.onnx")))
    session.run(None, {"input": np.zeros((1, 3, SIZE, SIZE), np.float32)})

    total_s = 0.0
    for path in sorted(folders.input.iterdir()):
        image = Image.open(path)
        tensor = prepare(image)
        start = time.perf_counter()
        ids = classify(session.run(None, {"input": tensor})[0][0])
        total_s += time.perf_counter() - start
        Image.fromarray(ids).resize(image.size, Image.NEAREST).save(folders.output / (path.stem + ".png"))
    print("Total inference time: {:.6f} s".format(total_s))


if __name__ == "__main__":
    main()
