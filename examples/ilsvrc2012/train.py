"""Fits model.json to a data folder: python3 train.py DATA_DIR"""

import json
import sys
from pathlib import Path

import numpy as np
from main import features, load


def train(data):
    labels = np.array((data / "truth" / "ground_truth.txt").read_text(encoding="utf-8").splitlines())
    points = np.array([features(load(path)) for path in sorted((data / "input").iterdir())])
    means = {name: points[labels == name].mean(axis=0) for name in sorted(set(labels.tolist()))}
    spread = (points - [means[name] for name in labels]).std(axis=0) + 1e-3
    return {
        "spread": spread.round(4).tolist(),
        "means": {name: means[name].round(4).tolist() for name in means},
    }


if __name__ == "__main__":
    Path(__file__).with_name("model.json").write_text(json.dumps(train(Path(sys.argv[1]))) + "\n")
