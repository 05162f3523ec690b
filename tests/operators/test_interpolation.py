"""Resizing and sampling."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.operators.oracle import agrees
from tests.support import assert_same, random, run_evaluator, single

IMAGE = random(2, 4, 6, 10)
TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def scales(height: float, width: float) -> np.ndarray:
    return np.array([1, 1, height, width], np.float32)


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode: str, transformation: str) -> None:
    method = {"mode": mode, "coordinate_transformation_mode": transformation}
    agrees("Resize", IMAGE, None, scales(2, 3), **method)
    agrees("Resize", IMAGE, None, scales(0.875, 1.25), **method)
    agrees("Resize", IMAGE, None, None, [4, 16], axes=[2, 3], **method)


def test_a_scaled_size_is_rounded_in_float32() -> None:
    agrees("Resize", IMAGE, None, scales(1, 0.7), mode="linear", stays_symbolic=False)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_in_old_opsets(mode: str) -> None:
    agrees("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)
    agrees("Upsample", IMAGE, scales(2.5, 3), mode=mode, opset=9)
    agrees("Resize", IMAGE, scales(0.75, 1.5), mode=mode, opset=10)
    empty = np.zeros(0, np.float32)
    agrees("Resize", IMAGE, empty, empty, [2, 4, 9, 5], mode=mode, opset=11, stays_symbolic=False)


def test_an_infinity_spreads_only_where_it_has_weight() -> None:
    x = np.array([0, np.inf, 2], np.float32)
    method = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    assert run_evaluator(*single("Resize", x, None, None, [5], **method))[0].tolist() == [0, *[np.inf] * 3, 2]


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode: str, padding_mode: str, align_corners: int) -> None:
    grid = random(2, 5, 7, 2) * 2
    agrees("GridSample", IMAGE, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


def test_deformable_convolution() -> None:
    inputs = IMAGE, random(6, 2, 3, 2), random(2, 24, 3, 9), random(6), random(2, 12, 3, 9)
    placement = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    model, feeds = single("DeformConv", *inputs, group=2, offset_group=2, **placement)
    assert_same(run_evaluator(model, feeds), ReferenceEvaluator(model).run(None, feeds))


REGIONS = np.array(
    [
        [1, 1, 8, 5],
        [-30, -7.1, 61, 44],
        [2, 2, 2.3, 2.1],
        [40, 40, 60, 70],
        [-50, -40, -9, -9],
        [0, 0, 19, 11],
    ],
    np.float32,
)


@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode: str, sampling_ratio: int, transformation: str) -> None:
    method = {
        "mode": mode,
        "sampling_ratio": sampling_ratio,
        "coordinate_transformation_mode": transformation,
    }
    size = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    agrees("RoiAlign", IMAGE, REGIONS, [0, 1, 1, 0, 0, 1], **method, **size)


def test_roi_align_has_no_shift_before_opset_16() -> None:
    agrees("RoiAlign", IMAGE, REGIONS, [0, 1, 1, 0, 0, 1], output_height=2, sampling_ratio=1, opset=10)


def test_max_roi_pool() -> None:
    regions = np.insert(REGIONS, 0, [0, 1, 1, 0, 0, 1], axis=1)
    agrees("MaxRoiPool", IMAGE, regions, pooled_shape=[2, 3], spatial_scale=0.5)
