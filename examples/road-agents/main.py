"""Finds agents by colour, links them into tubes by overlap, and names each tube's event from its path."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from PIL import Image

CANVAS = (840, 600)
LABELS = json.loads(Path(__file__).with_name("labels.json").read_text())
# The colour of each of agent_labels in the sample data.
COLOURS = np.array(
    [
        (230, 60, 60),
        (50, 90, 230),
        (60, 200, 70),
        (240, 150, 30),
        (60, 215, 220),
        (220, 70, 220),
        (120, 40, 170),
        (235, 225, 50),
        (250, 160, 190),
        (10, 120, 90),
    ]
)
STRIPS = ["LftPav", "IncomLane", "VehLane", "OutgoLane", "RhtPav"]
WORKING_SIZE = (240, 160)


def frames_of(video):
    """RGB frames, from a folder of images or from a video file."""
    if video.is_dir():
        for path in sorted(video.iterdir(), key=lambda path: (len(path.name), path.name)):
            yield Image.open(str(path)).convert("RGB")
        return
    import cv2

    capture = cv2.VideoCapture(str(video))
    while capture.grab():
        yield Image.fromarray(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB))


def runs(flags):
    """The start and end of each run of true values."""
    return np.flatnonzero(np.diff(np.concatenate([[0], flags, [0]]))).reshape(-1, 2).tolist()


def regions(mask):
    """Cut the mask along its empty columns, then along each part's empty rows."""
    for left, right in runs(mask.any(axis=0)):
        for top, bottom in runs(mask[:, left:right].any(axis=1)):
            for start, end in runs(mask[top:bottom, left:right].any(axis=0)):
                yield left + start, top, left + end, bottom


def detect(frame):
    """(label, box on the canvas, confidence) for each patch that stands out from the grey street."""
    pixels = np.asarray(frame.resize(WORKING_SIZE, Image.NEAREST)).astype(np.int16)
    red, green, blue = pixels.transpose(2, 0, 1)
    vivid = np.maximum(np.abs(red - green), np.abs(green - blue)) > 50
    scale = np.tile(np.divide(CANVAS, WORKING_SIZE), 2)
    for left, top, right, bottom in regions(vivid):
        patch = pixels[top:bottom, left:right][vivid[top:bottom, left:right]]
        if len(patch) >= 20:
            distances = np.linalg.norm(COLOURS - np.median(patch, axis=0), axis=1)
            yield int(distances.argmin()), scale * (left, top, right, bottom), np.exp(-distances.min() / 50)


def iou(one, other):
    shared = np.maximum(np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2]), 0).prod()
    return shared / ((one[2:] - one[:2]).prod() + (other[2:] - other[:2]).prod() - shared)


def link(tubes, number, detections):
    """Extend the tubes that reached the previous frame. A tube never has a gap."""
    for label, box, confidence in detections:
        live = [tube for tube in tubes if tube["label_id"] == label and tube["frames"][-1] == number - 1]
        tube = next((tube for tube in live if iou(np.array(tube["boxes"][-1]), box) > 0.3), None)
        if tube is None:
            tube = {"label_id": label, "score": 0.0, "frames": [], "boxes": []}
            tubes.append(tube)
        tube["frames"].append(number)
        tube["boxes"].append(box.round(1).tolist())
        # Long and confident tubes rank first.
        tube["score"] += 0.1 * float(confidence) * (1 - tube["score"])


def event_of(tube):
    """The name of the tube's agent, action and location."""
    boxes = np.array(tube["boxes"])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 / CANVAS
    (across, down), (x, y) = centres[-1] - centres[0], centres.mean(axis=0)
    if max(abs(across), abs(down)) < 0.02:
        action = "Stop"
    elif abs(across) > abs(down):
        action = "XingFmLft" if across > 0 else "XingFmRht"
    else:
        action = "MovTow" if down > 0 else "MovAway"
    location = "Jun" if y < 0.3 else STRIPS[int(x * len(STRIPS))]
    return "-".join([LABELS["agent_labels"][tube["label_id"]], action, location])


def events(tubes):
    known = LABELS["triplet_labels"]
    named = [(tube, event_of(tube)) for tube in tubes]
    return [dict(tube, label_id=known.index(name)) for tube, name in named if name in known]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("-i", dest="inputs", type=Path, required=True)
    parser.add_argument("-o", dest="outputs", type=Path, required=True)
    arguments = parser.parse_args()
    predictions = {"agent": {}, "triplet": {}}
    start = time.perf_counter()
    for video in sorted(arguments.inputs.iterdir()):
        tubes = []
        for number, frame in enumerate(frames_of(video), start=1):
            link(tubes, number, detect(frame))
        name = video.name if video.is_dir() else video.stem
        predictions["agent"][name], predictions["triplet"][name] = tubes, events(tubes)
    seconds = time.perf_counter() - start
    (arguments.outputs / "predictions.json").write_text(json.dumps(predictions))
    print("Total inference time: {:.6f} s".format(seconds))


if __name__ == "__main__":
    main()
