"""`--device` reaches every task and cache key, and an absent or exhausted GPU is an input error."""

import pytest

import dermbof
from dermbof.core.task_settings import TaskSettings, apply_task_settings, get_task_settings
from dermbof.descriptors.backbone import Backbone
from dermbof.networks import devices
from dermbof.parallel.executor import Executor
from tests.descriptors.test_backbone import SMALL_VIT, isolated_assets, save_random_network  # noqa: F401

pytestmark = pytest.mark.usefixtures("isolated_assets")
ENTRY = {"type": "backbone", "model": "network", "tokens": "class", "precision": "float32"}
ABSENT_DEVICE_MESSAGE = "--device is cuda, but PyTorch finds no such device"


@pytest.mark.parametrize("backend", ["threading", "loky"])
@pytest.mark.parametrize(("task_count", "threads_per_task", "thread_count"), [(2, 1, 1), (1, 1, 2), (2, 2, 2)])
def test_executor_applies_task_settings(tmp_path, backend, task_count, threads_per_task, thread_count):
    with Executor(tmp_path, jobs=2, quiet=True, backend=backend, device="mps") as executor:
        assert get_task_settings() == TaskSettings("mps", 2, quiet=True)
        results = executor.map(
            "test", lambda _: get_task_settings(), range(task_count), threads_per_task=threads_per_task
        )
        assert list(results) == [TaskSettings("mps", thread_count, quiet=True)] * task_count
    assert get_task_settings() == TaskSettings()


def test_executor_rejects_unknown_device(tmp_path):
    with pytest.raises(dermbof.InputError, match="device must be one of auto, cpu, cuda, mps, not 'gpu'"):
        Executor(tmp_path, device="gpu")


def test_absent_device_is_an_error_only_with_a_network(workspace, monkeypatch):
    monkeypatch.setattr(devices, "_is_available", lambda _: False)
    save_random_network(workspace.directory / "network", "ViT", **SMALL_VIT)
    workspace.edit_table(lambda table: table[:18])
    workspace.run_experiment("--device", "cuda")
    config = workspace.write_config(descriptor=ENTRY)
    workspace("train", config, "--out", "model", "--device", "cpu")
    (workspace.directory / "corrupt.png").write_bytes(b"")
    for arguments in (["run", config], ["sweep", config], ["predict", "model", "corrupt.png", "--out", "scores"]):
        assert ABSENT_DEVICE_MESSAGE in workspace(*arguments, "--device", "cuda", status=2).stderr
    with pytest.raises(dermbof.InputError, match=ABSENT_DEVICE_MESSAGE):
        dermbof.load_model("model").predict("corrupt.png", device="cuda")
    with pytest.raises(dermbof.InputError, match=ABSENT_DEVICE_MESSAGE):
        dermbof.BagOfFeatures(ENTRY, device="cuda").fit(["corrupt.png"])


def test_device_selects_precision_and_cache_key(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_is_available", lambda _: True)
    save_random_network(tmp_path, "ViT", **SMALL_VIT)

    def resolve_descriptor(device, precision):
        with apply_task_settings(TaskSettings(device)):
            return Backbone(model=str(tmp_path), precision=precision).resolve_checkpoint()

    assert resolve_descriptor("mps", "auto").precision == "float32"
    for precision, expected_count in (("float32", 3), ("int8", 1)):
        keys = {resolve_descriptor(device, precision).get_cache_key() for device in ("cpu", "cuda", "mps")}
        assert len(keys) == expected_count


def test_report_out_of_memory_converts_only_memory_errors():
    import torch

    for error in (torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")):
        expected_message = "the GPU ran out of memory. Reduce size."
        with pytest.raises(dermbof.InputError, match=expected_message), devices.report_out_of_memory("Reduce size."):
            raise error
    with pytest.raises(RuntimeError, match="shape"), devices.report_out_of_memory("Reduce size."):
        raise RuntimeError("shape mismatch")
