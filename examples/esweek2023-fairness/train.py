"""Writes model.json, the mean features of each class, from a data folder."""

import argparse
import csv
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from main import features, load


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with input/ and truth/truth.csv")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("model.json"))
    arguments = parser.parse_args()
    by_class = defaultdict(list)
    with open(arguments.data / "truth" / "truth.csv", newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            by_class[row["label"]].append(features(load(arguments.data / "input" / row["image"])))
    model = {
        label: np.mean(rows, axis=0, dtype=float).round(4).tolist()
        for label, rows in sorted(by_class.items())
    }
    arguments.out.write_text(json.dumps(model, indent=1) + "\n")


if __name__ == "__main__":
    main()
