"""Trains model.onnx on a data folder. Needs numpy, Pillow, scikit-learn and onnx.

edgeref sample lpcvc2025-depth data --count 200
python train.py data
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.neural_network import MLPRegressor

HEIGHT, WIDTH = 480, 640
CELL = 4
FARTHEST_M = 25.0
CELLS_PER_IMAGE = 600


def examples(data, random):
    """The log of each cell's mean colour, and the log of its depth as a share of FARTHEST_M."""
    features, targets = [], []
    for path in sorted((data / "input").glob("*.png")):
        pixels = np.asarray(Image.open(path).convert("RGB"), np.float32)
        cells = pixels.reshape(HEIGHT // CELL, CELL, WIDTH // CELL, CELL, 3).mean(axis=(1, 3))
        millimetres = Image.open(data / "truth" / "raw" / path.name).convert("F")
        depth_m = np.asarray(millimetres.resize((WIDTH // CELL, HEIGHT // CELL), Image.NEAREST)) / 1000
        chosen = random.choice(np.flatnonzero(depth_m), CELLS_PER_IMAGE)
        features.append(np.log(cells.reshape(-1, 3)[chosen] + 1))
        targets.append(np.log(depth_m.ravel()[chosen] / FARTHEST_M))
    return np.concatenate(features), np.concatenate(targets)


def train(features, targets):
    """Each layer's weights and biases. The whitening of the features is folded into the first."""
    mean = features.mean(axis=0)
    whiten = np.linalg.inv(np.linalg.cholesky(np.cov(features.T))).T
    network = MLPRegressor(hidden_layer_sizes=(16, 16), batch_size=512, tol=1e-5, random_state=0)
    network.fit((features - mean) @ whiten, targets)
    layers = list(zip(network.coefs_, network.intercepts_))
    first = whiten @ layers[0][0]
    return [(first, layers[0][1] - mean @ first), *layers[1:]]


def export(layers):
    """The network as 1x1 convolutions, from RGB of 0 to 255 to a depth of 0 to 1 at full size."""
    nodes, constants = [], []

    def constant(value):
        constants.append(numpy_helper.from_array(np.asarray(value, np.float32), f"c{len(constants)}"))
        return constants[-1].name

    def then(operator, *inputs, **attributes):
        previous = nodes[-1].output[0] if nodes else "image"
        nodes.append(helper.make_node(operator, [previous, *inputs], [f"t{len(nodes)}"], **attributes))

    then("AveragePool", kernel_shape=[CELL, CELL], strides=[CELL, CELL])
    then("Add", constant(1))
    then("Log")
    for number, (weights, biases) in enumerate(layers):
        if number:
            then("Relu")
        then("Conv", constant(weights.T[:, :, None, None]), constant(biases))
    then("Exp")
    then("Clip", constant(0), constant(1))
    then("Resize", "", constant([1, 1, CELL, CELL]), mode="linear")
    nodes[-1].output[0] = "depth"
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, HEIGHT, WIDTH])
    depth = helper.make_tensor_value_info("depth", TensorProto.FLOAT, [1, 1, HEIGHT, WIDTH])
    graph = helper.make_graph(nodes, "haze", [image], [depth], constants)
    # Old versions, so that the runtime of a Jetson Nano loads the file.
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.checker.check_model(model, full_check=True)
    return model


def main():
    parser = argparse.ArgumentParser(description="Trains model.onnx.")
    parser.add_argument("data", type=Path, help="a folder with input/ and truth/raw/")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("model.onnx"))
    arguments = parser.parse_args()
    onnx.save(export(train(*examples(arguments.data, np.random.default_rng(0)))), arguments.out)


if __name__ == "__main__":
    main()
