"""The branch of `descriptor: finetune`: an ensemble of networks, each fine-tuned beside one validation split."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from cachetools import LRUCache, cached

from dermbof.classifiers.base import normalize_logits
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code
from dermbof.core.serializable import Serializable
from dermbof.descriptors.base import Bag
from dermbof.descriptors.finetune import OUT_OF_MEMORY_HINT, Finetune, describe_runtime, get_input_box
from dermbof.descriptors.network import compute_cell_patches
from dermbof.features.extraction import SampleBags
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.models.branch import (
    BranchSamples,
    FittedPipelineBranch,
    PipelineBranch,
    TrainingCurve,
    TrainingSamples,
    Views,
)
from dermbof.models.network_training import TrainedNetwork, TrainingJob, load_cached_input
from dermbof.models.occlusion import OcclusionGrid, PatchLayout
from dermbof.networks.devices import acquire_device, report_out_of_memory, select_device
from dermbof.preprocess.augmentation import AugmentationSpec
from dermbof.stacking.branch import HeldOutFit, InnerSplits, TrainingIndices

if TYPE_CHECKING:
    from dermbof.finetuning.inference import NetworkOutputs
    from dermbof.finetuning.network import FineTunedNetwork

MAX_LOADED_ENSEMBLES = 8
MAP_SIDE = 56
"""A class activation map is resized to this many patches a side, so that it can be summed over any occlusion grid."""


def convert_logits(logits: Array) -> Array:
    """Convert (n, classes) logits to decision values: log odds for two classes, and otherwise log probabilities."""
    return np.diff(logits, axis=1) if logits.shape[1] == 2 else normalize_logits(logits)


def _sort_by_class_count(splits: InnerSplits, y: Array) -> InnerSplits:
    """Return `splits` by the descending number of classes in their test part, which mixed groups can make unequal."""
    return sorted(splits, key=lambda split: -len(np.unique(y[split[1]])))


@dataclass(frozen=True)
class NetworkBranchState(Serializable, name="network branch", version=1):
    """The ensemble's `members`, and by name the `architecture_files` that build a network without its checkpoint."""

    members: list[TrainedNetwork]
    architecture_files: dict[str, bytes]


@dataclass(frozen=True)
class NetworkBranch(PipelineBranch):
    """Fine-tunes an ensemble of networks, each of them as `job` specifies."""

    job: TrainingJob

    @property
    def descriptor(self) -> Finetune:
        """The config entry of the network."""
        return self.job.descriptor

    def _get_key_components(self) -> tuple[Any, ...]:
        settings = self.descriptor.to_config(), self.job.is_balanced, self.job.is_augmented
        return self.job.spec.key, settings, describe_runtime(), hash_source_code(__name__)

    def get_feature_specs(self, view: AugmentationSpec | None) -> list[FeatureSpec]:
        return [self.job.spec]

    def restore(self, state: NetworkBranchState) -> "FittedNetworkBranch":
        return FittedNetworkBranch(self, state)

    def may_be_explainable(self) -> bool:
        return True

    def _train_members(
        self, samples: TrainingSamples, splits: Sequence[tuple[Array, Array]], rng: np.random.Generator
    ) -> tuple["FittedNetworkBranch", list[Array]]:
        """Train a member on each (training, validation) pair of sample indices, and return their validation logits."""
        from dermbof.finetuning.network import read_architecture_files

        with report_out_of_memory(OUT_OF_MEMORY_HINT):
            results = [self.job.run(samples, *split, seed=int(rng.integers(2**63))) for split in splits]
        files = read_architecture_files(self.descriptor.find_checkpoint())
        state = NetworkBranchState([member for member, _ in results], files)
        return self.restore(state), [logits for _, logits in results]

    def fit(
        self, samples: TrainingSamples, train_indices: TrainingIndices, rng: np.random.Generator
    ) -> "FittedNetworkBranch":
        """Train every member on all labelled samples, since no held-out values are needed."""
        indices = train_indices.labelled
        return self._train_members(samples, [(indices, indices[:0])] * self.descriptor.ensemble_size, rng)[0]

    def fit_with_held_out(
        self, samples: TrainingSamples, train_indices: TrainingIndices, splits: InnerSplits, rng: np.random.Generator
    ) -> HeldOutFit:
        """Train member i on the training part of `splits[i]`, cyclically. No network is trained on all samples."""
        indices = train_indices.labelled
        splits = _sort_by_class_count(splits, samples.y[indices])
        member_splits = [splits[index % len(splits)] for index in range(self.descriptor.ensemble_size)]
        positions = np.concatenate([test for _, test in member_splits[: len(splits)]])
        if np.setdiff1d(samples.y[indices], samples.y[indices[positions]]).size:
            raise InputError(
                "finetune: the validation split of a training set lacks a class, so the scores cannot be calibrated. "
                f"Set ensemble_size to {len(splits)}."
            )
        index_splits = [(indices[train], indices[test]) for train, test in member_splits]
        branch, logits = self._train_members(samples, index_splits, rng)
        mean_logits = [np.mean(logits[start :: len(splits)], axis=0) for start in range(min(len(logits), len(splits)))]
        return HeldOutFit(branch, positions, convert_logits(np.concatenate(mean_logits)))


def _compute_map_patches(bag: Bag) -> Array:
    return compute_cell_patches(get_input_box(bag), np.arange(MAP_SIDE**2), MAP_SIDE)


def _compute_ensemble_key(descriptor: Finetune, state: NetworkBranchState, device: str) -> tuple[object, ...]:
    return descriptor.get_architecture(), descriptor.digest, tuple(member.digest for member in state.members), device


_loaded_ensembles: LRUCache[object, list["FineTunedNetwork"]] = LRUCache(MAX_LOADED_ENSEMBLES)


@cached(_loaded_ensembles, key=_compute_ensemble_key, condition=threading.Condition())
def _load_ensemble(descriptor: Finetune, state: NetworkBranchState, device: str) -> list["FineTunedNetwork"]:
    from dermbof.finetuning.network import FineTunedNetwork

    architecture = descriptor.get_architecture()
    networks = []
    for member in state.members:
        if descriptor.trainable_blocks:
            network = FineTunedNetwork.from_checkpoint(architecture, descriptor.find_checkpoint(), device)
        else:
            network = FineTunedNetwork.from_files(architecture, state.architecture_files, device)
        network.load_weights(member.weights)
        networks.append(network)
    if device != "cpu":  # Free the GPU's memory with the model, before the next fold is trained.
        weakref.finalize(state, _loaded_ensembles.pop, _compute_ensemble_key(descriptor, state, device), None)
    return networks


@dataclass(frozen=True)
class FittedNetworkBranch(FittedPipelineBranch):
    """A fitted `NetworkBranch`. Its members' logits are averaged."""

    branch: NetworkBranch
    state: NetworkBranchState

    def get_state(self) -> NetworkBranchState:
        return self.state

    def get_training_curves(self) -> list[TrainingCurve]:
        return [
            TrainingCurve(
                model=self.branch.descriptor.model,
                branch_key=self.branch.key,
                training_losses=[loss for loss, _ in member.losses],
                validation_losses=[loss for _, loss in member.losses],
                learning_rate=member.learning_rate,
                device=member.device,
                precision=member.precision,
            )
            for member in self.state.members
        ]

    def _load_networks(self) -> list["FineTunedNetwork"]:
        return _load_ensemble(self.branch.descriptor, self.state, select_device())

    def _run_occluded(self, samples: BranchSamples, grid: OcclusionGrid, indices: Array) -> list["NetworkOutputs"]:
        """Replace the final cells within each cell of `grid` by the mean training embedding, in the last layer alone.

        The logits then fall by that part of the class activation map.
        """
        from dermbof.finetuning.inference import NetworkOutputs, apply_head, compute_cell_embeddings

        bag = samples.bags.load_bag(0, self.branch.job.spec)
        is_occluded = indices[:, None] == grid.find_cells(_compute_map_patches(bag))
        outputs = []
        for network in self._load_networks():
            cells = compute_cell_embeddings(network, bag.features)
            interpolation = cv2.resize(np.eye(len(cells)), (len(cells), MAP_SIDE), interpolation=cv2.INTER_LINEAR)
            occluded_fractions = is_occluded @ np.kron(interpolation, interpolation) / MAP_SIDE**2
            cells = cells.reshape(-1, cells.shape[2])
            center, _, _ = network.get_head()
            embeddings = cells.mean(axis=0) - occluded_fractions @ (cells - center)
            outputs.append(NetworkOutputs(embeddings, apply_head(network, embeddings)))
        return outputs

    def _run_networks(self, samples: BranchSamples, indices: Array) -> list["NetworkOutputs"]:
        from dermbof.finetuning.inference import predict_samples

        with acquire_device(select_device(), OUT_OF_MEMORY_HINT):
            if samples.occlusion_grid:
                return self._run_occluded(samples, samples.occlusion_grid, indices)
            load_input = partial(load_cached_input, samples.bags, self.branch.job.spec)
            return [predict_samples(network, load_input, indices) for network in self._load_networks()]

    def decision_function(self, samples: BranchSamples, indices: Array) -> Array:
        return convert_logits(np.mean([outputs.logits for outputs in self._run_networks(samples, indices)], axis=0))

    def compute_embeddings(self, samples: BranchSamples, indices: Array, views: Views) -> Array:
        embeddings = [outputs.embeddings for outputs in self._run_networks(samples, indices)]
        return np.hstack(embeddings, dtype=np.float32)[None]

    def is_explainable(self) -> bool:
        return True

    def get_attribution_patches(self, bags: SampleBags) -> list[PatchLayout]:
        return [PatchLayout(_compute_map_patches(bags[self.branch.job.spec.key]), 0)]
