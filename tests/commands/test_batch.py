"""The per-image loop of `segment`, `detect` and `predict`: file names, and invalid images."""

import shutil
from itertools import product

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from dermbof.commands.batch import MAX_FILE_STEM_BYTES, sanitize_file_name

LONG_PREFIX = "x" * MAX_FILE_STEM_BYTES


@given(st.text())
@example("é" * 300)
def test_file_name_stays_in_the_output_directory(suffix):
    name = sanitize_file_name("../" + suffix)
    assert not set(name) & set("/\\\0")
    assert not name.startswith(".")
    assert len(name.encode()) < 220


def test_file_name_of_a_safe_id_is_the_id():
    assert sanitize_file_name("ISIC_0001 (b).v2") == "ISIC_0001 (b).v2"


@pytest.mark.parametrize(
    "image_ids",
    [
        ["".join(characters) for characters in product("_./\\:\n", repeat=3)],
        [LONG_PREFIX, LONG_PREFIX + "a", LONG_PREFIX + "b"],
    ],
    ids=["replaced characters", "truncation"],
)
def test_file_names_of_colliding_ids_are_distinct(image_ids):
    assert len(set(map(sanitize_file_name, image_ids))) == len(image_ids)


def test_segment_writes_a_file_for_each_colliding_id(workspace):
    workspace.edit_table(lambda table: table[:3].assign(id=["a/b", "a:b", "a_b"]))
    workspace("segment", workspace.table_path, "--out", "masks")
    masks = {path.read_bytes() for path in workspace.directory.glob("masks/a_b*_segmentation.png")}
    assert len(masks) == 3


@pytest.mark.parametrize("command", [["segment"], ["detect"], ["predict", "model"]], ids=lambda command: command[0])
def test_batch_processes_valid_images_and_lists_the_others(workspace, command):
    image_directory = workspace.directory / "new"
    image_directory.mkdir()
    shutil.copy(workspace.data_directory / "images/synthetic_000.png", image_directory / "good.png")
    Image.new("RGB", (1, 1), "red").save(image_directory / "dot.png")
    (image_directory / "raw.nef").write_text("")
    if "model" in command:
        workspace("train", workspace.write_config(), "--out", "model")
    stderr = workspace(*command, "new", "--out", "out", "--quiet", status=2).stderr
    assert "dot.png: at 1×1 pixels" in stderr
    assert "raw.nef: it is not JPEG" in stderr
    assert list(workspace.directory.glob("out/good_*"))
