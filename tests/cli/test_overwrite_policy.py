"""No command replaces an input or a user's file. Output computed from different inputs needs --overwrite."""

import shutil

import pytest

IMAGE_COUNT = 18
FIRST_IMAGE = "data/images/synthetic_000.png"
FAST_DETECTOR = ("--method", "veil_celebi")
COMMANDS = {
    "run": ("run", "experiment.yaml", "--no-report"),
    "check": ("check", "experiment.yaml", "--no-report"),
    "pixels": ("pixels", "experiment.yaml"),
    "train": ("train", "experiment.yaml"),
    "features": ("features", "experiment.yaml"),
    "segment": ("segment", FIRST_IMAGE),
    "detect": ("detect", FIRST_IMAGE, *FAST_DETECTOR),
    "predict": ("predict", "model", FIRST_IMAGE),
}


@pytest.fixture(autouse=True)
def small_experiment(workspace):
    workspace.edit_table(lambda table: table[:IMAGE_COUNT])
    workspace.write_config()


def train_if_required(workspace, command):
    if command == "predict":
        workspace(*COMMANDS["train"], "--out", "model")


def read_files(path):
    """Return the bytes of the file `path`, or of each file below the directory `path`."""
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


@pytest.mark.parametrize("command", COMMANDS)
def test_output_of_changed_image_requires_overwrite(workspace, command):
    train_if_required(workspace, command)
    for _ in range(2):
        workspace(*COMMANDS[command], "--out", "out")
    original_files = read_files(workspace.directory / "out")
    shutil.copy("data/images/synthetic_003.png", FIRST_IMAGE)
    assert "--overwrite" in workspace(*COMMANDS[command], "--out", "out", status=2).stderr
    assert read_files(workspace.directory / "out") == original_files
    workspace(*COMMANDS[command], "--out", "out", "--overwrite")
    assert read_files(workspace.directory / "out") != original_files


@pytest.mark.parametrize("arguments", [*COMMANDS.values(), ("init",)], ids=lambda arguments: arguments[0])
@pytest.mark.parametrize("output_path", ["data/lesions.csv", "experiment.yaml"])
def test_overwrite_never_replaces_table_or_config(workspace, arguments, output_path):
    train_if_required(workspace, arguments[0])
    original_content = (workspace.directory / output_path).read_bytes()
    assert "--out" in workspace(*arguments, "--out", output_path, "--overwrite", status=2).stderr
    assert (workspace.directory / output_path).read_bytes() == original_content


@pytest.mark.parametrize("command", ["run", "check", "pixels", "detect", "predict"])
def test_overwrite_keeps_generated_masks_that_are_inputs(workspace, command):
    train_if_required(workspace, command)
    images = sorted(workspace.data_directory.glob("images/*.png"))[:IMAGE_COUNT]
    workspace("segment", *images, "--out", "segmented")
    mask_directory = workspace.directory / "segmented"
    masks = {path: content for path, content in read_files(mask_directory).items() if path.suffix == ".png"}
    workspace.edit_table(lambda table: table.drop(columns="mask"))
    workspace.write_config(dataset={"path": "data/lesions.csv", "masks": "segmented"})
    commands = COMMANDS | {
        "detect": ("detect", *images, *FAST_DETECTOR, "--masks", "segmented", "--no-report"),
        "predict": ("predict", "model", *images, "--masks", "segmented", "--no-report"),
    }
    workspace(*commands[command], "--out", "segmented", "--overwrite")
    assert len(masks) == IMAGE_COUNT
    assert masks.items() <= read_files(mask_directory).items()


def test_saved_config_can_be_rerun_but_not_overwritten(workspace):
    output_path = workspace.run_experiment()
    arguments = ("run", output_path / "config.yaml", "--out", output_path, "--no-report", "--overwrite")
    workspace(*arguments)
    assert "is an input" in workspace(*arguments, "--set", "K=9", status=2).stderr


def test_overwrite_backs_up_edited_mask(workspace):
    workspace(*COMMANDS["segment"], "--out", "out")
    (workspace.directory / "out/synthetic_000_segmentation.png").write_bytes(b"corrected")
    workspace(*COMMANDS["segment"], "--out", "out", "--overwrite")
    assert (workspace.directory / "out/synthetic_000_segmentation.png.edited").read_bytes() == b"corrected"


def test_default_directory_keeps_earlier_output(workspace):
    workspace(*COMMANDS["check"])
    original_files = read_files(workspace.directory / "results")
    workspace.edit_table(lambda table: table[1:])
    workspace(*COMMANDS["check"])
    assert original_files.items() < read_files(workspace.directory / "results").items()
