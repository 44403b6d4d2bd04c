import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image

from edgeref.harness import pictures
from edgeref.harness.faults import BadUsage
from tests.harness import onnx_models, tflite_models


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("source", "size"), [((328, 438), (224, 224)), ((37, 53), (128, 96)), ((1, 1), (4, 4))]
)
def test_the_tflite_resize_is_that_of_its_reference_kernel(tmp_path, source, size):
    model = tflite_models.resizer(tmp_path / "resize.tflite", source, size)
    kernel = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    kernel.allocate_tensors()
    kernel.set_tensor(0, noise(1, *source).astype(np.float32))
    kernel.invoke()
    assert np.array_equal(pictures.resize(noise(*source), size, "tflite"), kernel.get_tensor(2)[0])


def test_the_opencv_resize_samples_pixel_centres_without_antialiasing(tmp_path):
    import onnxruntime

    resize = onnx_models.node("Resize", ["image", "", "", "sizes"], ["out"], mode="linear")
    model = onnx_models.save(
        tmp_path / "m.onnx", [resize], {"image": [1, 3, 50, 9]}, constants={"sizes": [1, 3, 20, 31]}
    )
    planes = noise(1, 50, 9).transpose(0, 3, 1, 2).astype(np.float32)
    expected = onnxruntime.InferenceSession(model).run(None, {"image": planes})[0][0].transpose(1, 2, 0)
    assert pictures.resize(noise(50, 9), (20, 31), "opencv") == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize(
    ("size", "method", "rows", "columns"),
    [
        ((375, 500), "centre", (23, 351), (31, 469)),
        ((40, 12), "centre", (3, 38), (1, 12)),  # 2.5 and 10.5 round away from zero
        ((375, 501), "square", (24, 352), (87, 415)),
        ((1, 1), "centre", (0, 1), (0, 1)),
    ],
)
def test_crops(size, method, rows, columns):
    assert np.array_equal(pictures.crop(noise(*size), method), noise(*size)[slice(*rows), slice(*columns)])


@pytest.mark.parametrize(
    ("mode", "colour", "saved_as", "expected"),
    [
        ("L", 90, "JPEG", (90, 90, 90)),
        ("CMYK", (255, 0, 0, 0), "JPEG", (0, 255, 255)),
        ("RGBA", (1, 2, 3, 0), "PNG", (1, 2, 3)),
        ("I;16", 0x8040, "PNG", (128, 128, 128)),
        ("1", 1, "BMP", (255, 255, 255)),
    ],
)
def test_any_kind_of_image_is_read_by_its_contents(tmp_path, mode, colour, saved_as, expected):
    Image.new(mode, (5, 4), colour).save(tmp_path / "a.JPEG", saved_as)
    pixels = pictures.read_rgb(str(tmp_path / "a.JPEG"))
    assert pixels.shape == (4, 5, 3)
    assert pixels[2, 2].tolist() == list(expected)


def test_a_cut_short_or_huge_image_is_named(tmp_path):
    Image.fromarray(noise(64, 64)).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:1200])
    with pytest.raises(BadUsage, match=r"cut\.jpg is no readable"):
        pictures.read_rgb(str(tmp_path / "cut.jpg"))
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    with pytest.raises(BadUsage, match=r"huge\.png is 9000x8000"):
        pictures.read_rgb(str(tmp_path / "huge.png"))
