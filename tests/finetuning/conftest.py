"""The `workspace` of the fine-tuning tests, with its own synthetic data set and a tiny random network."""

import shutil

import pytest

from tests.conftest import write_files
from tests.finetuning.helpers import NetworkWorkspace, generate_dataset_files, save_network


@pytest.fixture(scope="session")
def network_workspace_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finetuning")
    write_files(directory / "data", generate_dataset_files(0))
    save_network(directory / "network", "ConvNext")
    return directory


@pytest.fixture
def workspace(network_workspace_template, tmp_path, monkeypatch):
    shutil.copytree(network_workspace_template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DERMBOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("dermbof.networks.devices._list_possible_gpus", list)  # Only a CPU's results are exact.
    return NetworkWorkspace(tmp_path)
