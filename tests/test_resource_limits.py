"""The cache's size limit, and the checks of disk space and memory before a run."""

import json
import os
import re

import numpy as np
import pytest

from dermbof.cache import Cache
from dermbof.model_selection import resource_estimates
from dermbof.models import encoder_cache
from tests.conftest import read_csv

LARGE_FEATURE_CONFIG = {"delta": 2, "descriptor": {"type": "color", "bins": 256}}


def measure_cache_bytes(directory):
    return sum(byte_count for _, byte_count in Cache.from_options(directory).get_stage_sizes().values())


def test_trim_evicts_least_recently_used_entries(tmp_path):
    cache = Cache.from_options(tmp_path, "5KB")
    keys = [f"{index:02x}" * 16 for index in range(8)]
    for timestamp, key in enumerate(keys):
        cache.put("features", key, bytes(1000))
        os.utime(cache.get_entry_path("features", key), (timestamp, timestamp))
    user_file = tmp_path / "features/00/notes.txt"
    user_file.write_text("not a cache entry")
    cache.get("features", keys[0])
    cache.trim()
    assert [key for key in keys if cache.get("features", key)] == [keys[0], *keys[-3:]]
    assert user_file.exists()


def test_run_above_cache_limit_keeps_predictions_and_trims_cache(workspace, monkeypatch):
    expected_directory = workspace.run_experiment("--cache", "unlimited", duplicates="exact")
    limit = measure_cache_bytes("unlimited") // 3
    monkeypatch.setenv("DERMBOF_CACHE_LIMIT", str(limit))
    for _ in range(2):
        output_directory = workspace.run_experiment(duplicates="exact")
        assert read_csv(output_directory / "predictions.csv").equals(read_csv(expected_directory / "predictions.csv"))
        assert limit / 2 < measure_cache_bytes("cache") <= limit
        assert "raise --cache-limit" in workspace.last_result.stderr
    assert json.loads((output_directory / "run.json").read_text())["cache"]["features"]["computed"] > 0


def test_invalid_cache_limit_is_rejected(workspace):
    assert "a size such as" in workspace.run_expecting_input_error("--cache-limit", "plenty")


@pytest.mark.parametrize("command", ["run", "train", "features"])
def test_features_exceeding_free_disk_are_rejected_before_caching(workspace, monkeypatch, command):
    monkeypatch.setattr(resource_estimates, "get_free_disk_space", lambda _: 10_000_000)
    stderr = workspace(command, workspace.write_config(**LARGE_FEATURE_CONFIG), "--out", "out", status=2).stderr
    assert "768 values" in stderr
    assert "has 10.0 MB free" in stderr
    assert measure_cache_bytes("cache") == 0


def test_disk_estimate_is_accurate_and_omits_cached_features(workspace, monkeypatch):
    config_keys = LARGE_FEATURE_CONFIG | {"delta": 8}
    workspace.run_experiment(**config_keys)
    _, actual_bytes = Cache.from_options("cache").get_stage_sizes()["features"]
    monkeypatch.setattr(resource_estimates, "get_free_disk_space", lambda _: 0)
    workspace.run_experiment(**config_keys)
    stderr = workspace.run_expecting_input_error("--cache", "empty", **config_keys)
    estimated_bytes = float(re.search(r"about ([\d.]+) MB", stderr)[1]) * 1e6
    assert estimated_bytes == pytest.approx(actual_bytes, rel=0.25)


def test_config_exceeding_memory_is_rejected(workspace, monkeypatch):
    monkeypatch.setattr(resource_estimates, "NEGLIGIBLE_BYTES", 1000)
    monkeypatch.setattr(resource_estimates, "get_total_memory", lambda: 5_000_000)
    assert "Describing" in workspace.run_expecting_input_error(**LARGE_FEATURE_CONFIG)
    assert "Lower K" in workspace.run_expecting_input_error(encoding="fisher", K=100)
    workspace.run_experiment(encoding="fisher", K=4)


def test_uncached_vectors_give_same_scores(workspace, monkeypatch):
    config_keys = {"descriptor": ["color_moments", "laws"], "encoding": "fisher", "K": 4, "delta": [16, 24]}
    expected_scores = read_csv(workspace.run_experiment("--cache", "other", **config_keys) / "predictions.csv").score
    monkeypatch.setattr(encoder_cache, "SMALL_VECTOR_BYTES", 0)
    monkeypatch.setattr(encoder_cache, "VECTOR_CACHE_BYTES", 100)
    scores = read_csv(workspace.run_experiment(**config_keys) / "predictions.csv").score
    np.testing.assert_allclose(scores, expected_scores, atol=1e-3)
