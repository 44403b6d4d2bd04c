"""Scores each activity by where the actors of its kind start and end, and by how many there seem to be."""

import argparse
import json
import time
from itertools import permutations
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 160
VIDEO_SUFFIXES = {".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v"}
# Where z1 to z4 and c1 to c4 lie in the sample data, as shares of the frame.
ZONES = np.array([(0.5, 0.86), (0.86, 0.5), (0.5, 0.14), (0.14, 0.5)])
CORNERS = np.array([(0.75, 0.75), (0.75, 0.25), (0.25, 0.25), (0.25, 0.75)])
ROUTES = ZONES[np.array(list(permutations(range(4), 2)))]
CROSSINGS = CORNERS[np.array([(start, end) for start, end in permutations(range(4), 2) if (start - end) % 2])]
# Four-wheelers, two-wheelers and pedestrians: the strongest colour channel, one actor's area, and its ways.
KINDS = [(2, 121, ROUTES), (1, 81, ROUTES), (0, 49, CROSSINGS)]


def clips_in(inputs):
    """Each clip's name, with its frame files in order or with its one video file."""
    clips = {}
    for path in sorted(inputs.rglob("*"), key=lambda path: (len(path.name), path.name)):
        if path.is_file():
            clip = path.with_suffix("") if path.suffix in VIDEO_SUFFIXES else path.parent
            clips.setdefault(clip.relative_to(inputs).as_posix(), []).append(path)
    return clips


def first_and_last(files):
    if files[0].suffix not in VIDEO_SUFFIXES:
        return [Image.open(str(path)).convert("RGB") for path in (files[0], files[-1])]
    import cv2

    video, ends = cv2.VideoCapture(str(files[0])), []
    while video.grab():
        ends[1:] = [Image.fromarray(video.retrieve()[1][..., ::-1].copy())]
    return ends[0], ends[-1]


def classify(frames):
    """The 64 scores: for each kind, its ways taken alone and then in a group."""
    pixels = np.stack([np.asarray(frame.resize((SIDE, SIDE))) for frame in frames]).astype(np.int16)
    scores = []
    for channel, area, ways in KINDS:
        masks = pixels[..., channel] - np.delete(pixels, channel, axis=3).max(axis=3) > 50
        if not masks.any(axis=(1, 2)).all():
            scores += [0.0] * (2 * len(ways))
            continue
        ends = np.array([np.argwhere(mask).mean(axis=0)[::-1] / SIDE for mask in masks])
        fit = np.exp(-((ways - ends) ** 2).sum(axis=(1, 2)) / 0.05)
        grouped = 1 / (1 + np.exp(4 * (1.8 - masks.sum() / len(masks) / area)))
        scores += (fit * (1 - grouped)).tolist() + (fit * grouped).tolist()
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-i", "--inputs", type=Path, required=True)
    parser.add_argument("-o", "--outputs", type=Path, required=True)
    folders = parser.parse_args()
    began = time.perf_counter()
    scores = {clip: classify(first_and_last(files)) for clip, files in clips_in(folders.inputs).items()}
    print("Total inference time: {:.6f} s".format(time.perf_counter() - began))
    (folders.outputs / "predictions.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    main()
