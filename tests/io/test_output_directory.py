"""Writes to an output directory are crash-safe, and never affect a file outside it."""

import json
import os

import pytest
import xxhash

from dermbof.io.manifest import MANIFEST_FILE_NAME, read_manifest
from dermbof.io.output_directory import OutputDirectory
from dermbof.io.overwrite_policy import OverwritePolicy

FILE_NAMES = ("figures/a.svg", "summary.csv", "run.json")


def read_existing_files(directory):
    return {name: (directory / name).read_bytes() for name in FILE_NAMES if (directory / name).exists()}


def write_experiment(directory, identity):
    output = OutputDirectory(directory, identity, OverwritePolicy(overwrite=True))
    output.write_files((name, identity.encode()) for name in FILE_NAMES)


@pytest.mark.parametrize("rename_count", range(5))
def test_crash_during_commit_never_mixes_experiments(tmp_path, monkeypatch, rename_count):
    write_experiment(tmp_path, "old")
    allowed_renames = iter(range(rename_count))
    original_replace = os.replace

    def replace_or_crash(source, target):
        if next(allowed_renames, None) is None:
            raise SystemExit
        original_replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "replace", replace_or_crash)
        write_experiment(tmp_path, "new")
    remaining_files = read_existing_files(tmp_path)
    assert len(set(remaining_files.values())) <= 1
    if "run.json" in remaining_files:
        assert len(remaining_files) == len(FILE_NAMES)
    write_experiment(tmp_path, "new")
    assert read_existing_files(tmp_path) == dict.fromkeys(FILE_NAMES, b"new")


def test_manifest_entry_outside_directory_is_not_deleted(tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    (tmp_path / "user_file").write_bytes(b"")
    empty_checksum = xxhash.xxh3_128_hexdigest(b"")
    manifest = {"identity": "old", "files": {"../user_file": [empty_checksum]}}
    (output_directory / MANIFEST_FILE_NAME).write_text(json.dumps(manifest))
    OutputDirectory(output_directory, "new", OverwritePolicy(overwrite=True)).write_files([("run.json", b"")])
    assert (tmp_path / "user_file").exists()
    assert read_manifest(output_directory) == ("new", {"run.json": [empty_checksum]})
