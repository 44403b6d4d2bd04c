import numpy as np
import pytest
from PIL import Image

from edgeref.challenges.imagenet.challenge import PREPARATION
from edgeref.harness.faults import BadModel
from edgeref.harness.feed import Feed
from edgeref.harness.tensors import TensorSpec
from tests.harness.jobs import RAW


def feed(shape, dtype="float32", *quantisation, steps=RAW, **chosen):
    return Feed({"input": steps, "chosen": chosen}, [TensorSpec("image", shape, dtype, *quantisation)])


@pytest.fixture
def pixel(tmp_path):
    """The first pixel that a feed makes of an image whose colour is (0, 100, 255)."""
    Image.new("RGB", (9, 9), (0, 100, 255)).save(tmp_path / "a.png")
    return lambda feed: feed.prepare([str(tmp_path / "a.png")])[0, 0, 0].tolist()


@pytest.mark.parametrize(
    ("declared", "chosen", "shape"),
    [
        ((1, 3, 20, 30), {}, (1, 3, 20, 30)),
        ((4, 20, 30, 3), {}, (4, 20, 30, 3)),
        ((None, None, None, 3), {}, (1, 8, 8, 3)),
        ((None, None, None, None), {}, (1, 3, 8, 8)),
        ((None, None, None, None), {"layout": "nhwc", "size": [5, 6]}, (1, 5, 6, 3)),
    ],
)
def test_the_models_fixed_axes_beat_the_defaults(declared, chosen, shape):
    assert feed(declared, **chosen).noise().shape == shape


@pytest.mark.parametrize(
    ("declared", "dtype", "chosen", "complaint"),
    [
        ((1, 1, 8, 8), "float32", {}, r"'image' is \(1,1,8,8\).*\(1,3,8,8\)"),
        ((None, 192), "float32", {}, r"'image' is \(\?,192\)"),
        ((1, 3, 8, 8), "float32", {"layout": "nhwc"}, "Correct 'layout'"),
        ((1, 3, 8, 8), "float32", {"size": [9, 9]}, r"gives the size \(9,9\)"),
        ((1, 3, 8, 8), "int64", {}, "has the type int64"),
        ((1, 3, 90000, 90000), "float32", {}, "at most 512 MB"),
        ((0, 3, 8, 8), "float32", {}, "holds 1 to 256"),
        ((257, 3, 8, 8), "float32", {}, "holds 1 to 256"),
    ],
)
def test_an_unfit_input_is_named(declared, dtype, chosen, complaint):
    with pytest.raises(BadModel, match=complaint):
        feed(declared, dtype, **chosen)


def test_a_second_input_is_named():
    with pytest.raises(BadModel, match=r"2 inputs .*'mask' \(1\)"):
        Feed({"input": RAW}, [TensorSpec("image", (1, 3, 8, 8), "float32"), TensorSpec("mask", (1,), "bool")])


def test_a_manifest_sets_normalisation_and_channel_order(pixel):
    chosen = {"scale": 0.5, "mean": [1, 2, 3], "deviation": [2, 4, 8], "channels": "bgr"}
    assert pixel(feed((1, 8, 8, 3), **chosen)) == [(127.5 - 1) / 2, (50 - 2) / 4, -3 / 8]


@pytest.mark.parametrize(
    ("dtype", "quantisation", "expected"),
    [
        ("float32", (), [-1, np.float32(-27.5) / np.float32(127.5), 1]),
        ("uint8", (0.02, 114), [0, 100, 255]),
        ("int8", (0.02, -14), [-128, -28, 127]),
    ],
)
def test_imagenet_gives_integer_models_pixels_whatever_their_quantisation(
    pixel, dtype, quantisation, expected
):
    assert pixel(feed((1, 8, 8, 3), dtype, *quantisation, steps=PREPARATION)) == expected


def test_int8_pixels_are_truncated_toward_zero(tmp_path):
    Image.fromarray(np.array([[100, 101, 200, 201]], np.uint8)).save(tmp_path / "a.png")
    prepared = feed((1, 1, 8, 3), "int8", steps=PREPARATION, crop="none").prepare([str(tmp_path / "a.png")])
    assert prepared[0, 0, [1, 5], 0].tolist() == [-27, 72]


def test_other_quantised_inputs_get_the_normalised_value(pixel):
    suited = feed((1, 8, 8, 3), "int8", 1 / 255, -128, steps=PREPARATION, mean=[0] * 3, deviation=[255] * 3)
    assert (pixel(suited), suited.warnings()) == ([-128, -28, 127], [])
    unsuited = feed((1, 8, 8, 3), "int8", 1 / 255, -128)
    assert pixel(unsuited) == [-128, 127, 127]
    assert "quantised for values from 0 to 1, and images are prepared from 0 to 255" in unsuited.warnings()[0]
