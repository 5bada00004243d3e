"""Tests of the sample table, on five rows whose values all encode the row's index."""

import pickle
from dataclasses import fields, replace

import numpy as np
import pytest

from dermbof.cache import Cache
from dermbof.core.errors import InputError
from dermbof.datasets.records import Record
from dermbof.datasets.target import EncodedTarget
from dermbof.descriptors.color import Color
from dermbof.features.caching import CachedFeatureInfo
from dermbof.features.image_metadata import ImageMetadata
from dermbof.features.samples import SampleTable
from dermbof.features.specs import FeatureSpec
from dermbof.features.tabular import ColumnSchema, TabularFeatures
from dermbof.preprocess.pipeline import PreprocessingPipeline

ROW_COUNT = 5
SPEC = FeatureSpec(PreprocessingPipeline(512), Color(), delta=16)


@pytest.fixture
def samples(tmp_path):
    """A sample table in which rows 0 and 1 share a patient, and (1, 3) and (2, 4) are pairs of duplicates.

    Row 4 has 4 features per patch, and the other rows have 3.
    """
    indices = range(ROW_COUNT)
    records = [
        Record(f"id{index}", f"{index}.png", group_keys={f"patient={max(index, 1)}": "patient"}) for index in indices
    ]
    feature_infos = [
        CachedFeatureInfo(
            record=records[index],
            image_key=f"key{index}",
            shapes={SPEC.key: (10 + index, 4 if index == 4 else 3)},
            fallback_spec_keys={SPEC.key} if index == 3 else set(),
            errors_by_spec={},
            computed_count=1,
            bag_digests={},
        )
        for index in indices
    ]
    ages = TabularFeatures(ColumnSchema({"age": None}), 40.0 + np.arange(ROW_COUNT)[:, None])
    table = SampleTable.from_records(records, EncodedTarget(tuple("abcde"), np.arange(ROW_COUNT)))
    table = table.with_tabular_features({"ages": ages})
    table = table.with_cached_features(Cache.from_options(tmp_path), feature_infos, [SPEC])
    return replace(
        table,
        bag_digests={SPEC.key: np.array([f"digest{index}" for index in indices], "S32")},
        metadata=[ImageMetadata(f"file{index}", "", 100 + index, 100, 0.5, np.zeros(19)) for index in indices],
        duplicate_pairs=[(1, 3), (2, 4)],
    ).regroup()


def test_select_rows_keeps_all_columns_aligned(samples):
    selected = samples.select_rows(np.array([2, 3, 4]))
    assert [record.id for record in selected.records] == ["id2", "id3", "id4"]
    assert selected.image_keys == ("key2", "key3", "key4")
    assert selected.y.tolist() == [2, 3, 4]
    assert selected.groups.tolist() == [1, 0, 1]
    assert selected.patch_counts[SPEC.key].tolist() == [12, 13, 14]
    assert selected.tabular_features["ages"].values.ravel().tolist() == [42, 43, 44]
    assert selected.bag_digests[SPEC.key].tolist() == [b"digest2", b"digest3", b"digest4"]
    assert selected.fallback_flags[SPEC.key].tolist() == [False, True, False]
    assert [error.image for error in selected.get_bag_errors([SPEC])] == ["4.png"]
    assert [metadata.width for metadata in selected.metadata] == [102, 103, 104]
    assert selected.duplicate_pairs == ((0, 2),)
    assert selected.record_indices == (2, 3, 4)


def test_select_rows_covers_every_per_row_field(samples):
    selected = samples.select_rows(np.array([0]))
    shared_fields = {
        field.name for field in fields(samples) if getattr(selected, field.name) is getattr(samples, field.name)
    }
    assert shared_fields == {"feature_counts", "feature_cache"}


def test_regroup_splits_group_whose_connecting_row_was_removed(samples):
    assert samples.groups.tolist() == [0, 0, 1, 0, 1]
    assert samples.select_rows(np.array([0, 2, 3, 4])).regroup().groups.tolist() == [0, 1, 2, 1]


def test_require_bags_raises_only_for_remaining_rows(samples):
    with pytest.raises(InputError, match=r"4\.png: .* gave 4 values here, and 3 for other images"):
        samples.require_bags([SPEC])
    samples.select_rows(np.arange(4)).require_bags([SPEC])


def test_select_features_omits_columns_that_workers_do_not_read(samples):
    payload = pickle.dumps(samples.select_features([SPEC]))
    assert b"digest0" in payload
    assert b"ImageMetadata" not in payload
    assert b"TabularFeatures" not in payload
    assert b"for other images" not in payload
