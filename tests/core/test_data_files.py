"""The JSON files of learned coefficients ship in the wheel, and are part of the cache keys and the results' digest."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import REPOSITORY_ROOT

DATA_FILES = ("dermbof/segmentation/perceptron.json", "dermbof/patterns/presence.json")
PRINT_DIGESTS_SCRIPT = """
from dermbof.core.hashing import hash_output_code, hash_source_code
print(hash_source_code("dermbof.segmentation"), hash_source_code("dermbof.patterns.criteria"), hash_output_code())
"""


@pytest.mark.parametrize(
    ("data_file", "expected_changes"), [(DATA_FILES[0], [True, False, True]), (DATA_FILES[1], [False, True, True])]
)
def test_data_file_changes_only_the_digests_that_depend_on_it(tmp_path, data_file, expected_changes):
    def compute_digests():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-c", PRINT_DIGESTS_SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment).split()

    shutil.copytree(REPOSITORY_ROOT / "dermbof", tmp_path / "dermbof", ignore=shutil.ignore_patterns("__pycache__"))
    original_digests = compute_digests()
    path = tmp_path / data_file
    path.write_text(path.read_text().replace("1", "2", 1))
    assert [old != new for old, new in zip(original_digests, compute_digests(), strict=True)] == expected_changes


def test_wheel_contains_the_data_files(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True, capture_output=True)
    [wheel_path] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel_path) as wheel:
        assert set(DATA_FILES) <= set(wheel.namelist())
