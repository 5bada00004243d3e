"""Tests of the partition of images by camera."""

import numpy as np
import pytest

from dermbof.datasets.cameras import partition_by_camera
from dermbof.datasets.records import Record

TWO_SIZES = [(600, 450)] * 30 + [(1024, 768)] * 30
TWO_SIZE_COUNTS = {"600×450": 30, "1024×768": 30}


def count_by_camera(sizes, **columns):
    records = [
        Record(str(index), "", labels={name: str(values[index]) for name, values in columns.items()})
        for index in range(len(sizes))
    ]
    return {level.value: len(level.indices) for level in partition_by_camera(records, np.array(sizes))}


@pytest.mark.parametrize(
    "sizes",
    [
        [(600, 450), (450, 600)] * 30,
        [(765, 573), (767, 576), (761, 570)] * 30,
        [(600, 450)] * 50 + [(4000, 3000)] * 19,
        [(600, 450), (2000, 1500), (6000, 4000)] * 10,
    ],
)
def test_one_camera_or_small_groups_give_no_levels(sizes):
    assert count_by_camera(sizes) == {}


def test_infrequent_sizes_are_binned():
    crops = [(start + 10 * step, 500 + 40 * step) for start in (1500, 3000) for step in range(25)]
    expected = {"other, 1500 to 1740 wide": 25, "other, 3000 to 3240 wide": 25, "other, 6000 wide": 1}
    assert count_by_camera([*TWO_SIZES, *crops, (4000, 6000)]) == TWO_SIZE_COUNTS | expected


def test_columns_take_precedence_over_file_sizes():
    devices = ["A"] * 25 + ["B"] * 32 + ["C", "D", ""]
    assert count_by_camera(TWO_SIZES, device_model=devices) == {"A": 25, "B": 32, "rare values": 3}
    assert count_by_camera(TWO_SIZES, camera=["A"] * 60) == {}
    stated_counts = count_by_camera(TWO_SIZES, width=[640] * 20 + [6000] * 40, height=[480] * 20 + [4000] * 40)
    assert stated_counts == {"640×480": 20, "6000×4000": 40}


def test_unusable_columns_are_ignored():
    assert count_by_camera(TWO_SIZES, camera=[""] * 60, device=range(60)) == TWO_SIZE_COUNTS
    assert count_by_camera(TWO_SIZES, width=[4, 9] * 30, height=[5, 12] * 30) == TWO_SIZE_COUNTS
