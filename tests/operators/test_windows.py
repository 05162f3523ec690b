"""Convolution and pooling with attributes that the node tests leave out."""

from typing import Any

import numpy as np
import pytest

from fuseline.errors import ModelError
from tests.operators.oracle import agrees
from tests.support import random, run_evaluator, single

IMAGE = random(2, 4, 7, 8)


@pytest.mark.parametrize("window", [(1, 1), (2, 2), (3, 2), (4, 6)], ids=str)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"strides": [2, 2], "pads": [1, 0, 0, 1], "output_padding": [1, 1]},
        {"strides": [1, 2], "dilations": [2, 1], "group": 2},
        {"strides": [3, 2], "dilations": [2, 2], "group": 4},
        {"strides": [2, 1], "auto_pad": "VALID"},
        {"dilations": [1, 3], "auto_pad": "SAME_LOWER"},
    ],
    ids=str,
)
def test_transposed_convolution(window: tuple[int, int], attributes: dict[str, Any]) -> None:
    agrees(
        "ConvTranspose", IMAGE, random(4, 3, *window), random(3 * attributes.get("group", 1)), **attributes
    )


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_with_strides(auto_pad: str) -> None:
    agrees("Conv", IMAGE, random(6, 2, 3, 2), strides=[2, 3], group=2, auto_pad=auto_pad)
    agrees("ConvTranspose", IMAGE, random(4, 2, 3, 4), strides=[2, 2], auto_pad=auto_pad)


@pytest.mark.parametrize("size", [3, 4])
def test_a_nan_reaches_only_its_own_patch(size: int) -> None:
    x = np.array([[[0, 0, np.nan, 0, 0]]], np.float32)
    [y] = run_evaluator(*single("ConvTranspose", x, random(1, 1, size), strides=[2]))
    assert np.flatnonzero(np.isnan(y)).tolist() == list(range(4, 4 + size))


@pytest.mark.parametrize(
    "placement",
    [
        {"strides": [2, 3], "pads": [1, 0, 2, 1]},
        {"strides": [3, 2], "pads": [1, 1, 0, 1], "ceil_mode": 1},
        {"strides": [3, 3], "dilations": [2, 2], "pads": [1, 1, 1, 0], "ceil_mode": 1},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ],
    ids=str,
)
def test_pooling(placement: dict[str, Any]) -> None:
    for choice in 0, 1:
        agrees("MaxPool", IMAGE, outputs=2, kernel_shape=[3, 2], storage_order=choice, **placement)
        agrees("AveragePool", IMAGE, kernel_shape=[3, 2], count_include_pad=choice, **placement)
        agrees("LpPool", IMAGE, kernel_shape=[3, 2], p=2 + choice, **placement)


def test_columns_to_image() -> None:
    placement = {"strides": [2, 3], "dilations": [2, 1], "pads": [1, 0, 0, 1]}
    agrees("Col2Im", random(2, 12, 9), [8, 7], [3, 2], **placement)


@pytest.mark.parametrize(
    "attributes",
    [{"strides": [0, 1]}, {"strides": [1]}, {"pads": [0, -1, 0, 0]}, {"auto_pad": "SAME"}, {"group": 0}],
    ids=str,
)
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_bad_attributes_are_refused(operator: str, attributes: dict[str, Any]) -> None:
    with pytest.raises(ModelError):
        run_evaluator(*single(operator, IMAGE, random(4, 4, 3, 3), **attributes))


def test_a_window_larger_than_the_image_is_refused() -> None:
    with pytest.raises(ModelError, match="does not fit"):
        run_evaluator(*single("MaxPool", IMAGE, kernel_shape=[9, 9]))
