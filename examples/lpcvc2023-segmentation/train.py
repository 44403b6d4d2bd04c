"""Trains model.onnx on a data folder. Needs scikit-learn and onnx.

    edgeref sample lpcvc2023-segmentation scenes --count 200 --seed 1
    python train.py scenes

The network is a 4x4 average, a 3x3 convolution and a 1x1 convolution. That is the same as a perceptron
over 3x3 patches of the averaged image, which is how it is trained.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from main import SIZE, prepare
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from PIL import Image
from sklearn.neural_network import MLPClassifier

CLASSES, HIDDEN, POOL = 14, 32, 4
CELLS = SIZE // POOL
PATCHES_AN_IMAGE = 1200


def patches_of(image_path, truth_path, random):
    pooled = prepare(Image.open(image_path))[0].reshape(3, CELLS, POOL, CELLS, POOL).mean(axis=(2, 4))
    windows = sliding_window_view(np.pad(pooled, ((0, 0), (1, 1), (1, 1))), (3, 3), axis=(1, 2))
    patches = windows.transpose(1, 2, 0, 3, 4).reshape(CELLS * CELLS, -1)
    ids = np.atleast_3d(Image.open(truth_path))[POOL // 2 :: POOL, POOL // 2 :: POOL, 0]
    # Mixed colours on borders are where classes get invented, so borders are drawn more often.
    on_border = (ids != np.roll(ids, 1, 0)) | (ids != np.roll(ids, -1, 0))
    on_border |= (ids != np.roll(ids, 1, 1)) | (ids != np.roll(ids, -1, 1))
    chances = ((1 + 2 * (ids > 0) + 15 * on_border) * (ids < CLASSES)).ravel()
    chosen = random.choice(len(chances), PATCHES_AN_IMAGE, p=chances / chances.sum())
    return patches[chosen], ids.ravel()[chosen]


def to_onnx(network):
    second, bias = np.zeros((CLASSES, HIDDEN)), np.full(CLASSES, -1e4)
    second[network.classes_], bias[network.classes_] = network.coefs_[1].T, network.intercepts_[1]
    weights = {
        "w1": network.coefs_[0].T.reshape(HIDDEN, 3, 3, 3),
        "b1": network.intercepts_[0],
        "w2": second.reshape(CLASSES, HIDDEN, 1, 1),
        "b2": bias,
    }
    graph = helper.make_graph(
        [
            helper.make_node(
                "AveragePool", ["input"], ["small"], kernel_shape=[POOL] * 2, strides=[POOL] * 2
            ),
            helper.make_node("Conv", ["small", "w1", "b1"], ["sums"], pads=[1, 1, 1, 1]),
            helper.make_node("Relu", ["sums"], ["features"]),
            helper.make_node("Conv", ["features", "w2", "b2"], ["logits"]),
        ],
        "segmentation",
        [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, [1, 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, CLASSES, CELLS, CELLS])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def main(data):
    inputs, truth = (
        (data / "IMG", data / "GT") if (data / "IMG").is_dir() else (data / "input", data / "truth")
    )
    random = np.random.default_rng(0)
    patches, ids = zip(
        *(patches_of(path, truth / path.name, random) for path in sorted(inputs.glob("*.png")))
    )
    network = MLPClassifier([HIDDEN], batch_size=512, learning_rate_init=0.005, max_iter=40, random_state=0)
    network.fit(np.concatenate(patches), np.concatenate(ids))
    onnx.save(to_onnx(network), Path(__file__).with_name("model.onnx"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
