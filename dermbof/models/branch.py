"""The branches of a pipeline: their input, how they are stored, and their optional capabilities.

A new kind of branch subclasses `PipelineBranch` and `FittedPipelineBranch`, and registers a builder for its descriptor
with `pipeline.build_branch`. A branch reads all image data, even resized pixels, as the bag of a `FeatureSpec`. Each
image is therefore decoded once, and its bags are cached for training and streamed for prediction.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dermbof.classifiers.base import Classifier
from dermbof.core.serializable import Serializable
from dermbof.descriptors.base import Bag
from dermbof.encoding.bags import BagChunk, ChunkedBags
from dermbof.encoding.base import Encoder
from dermbof.features.extraction import SampleBags
from dermbof.features.specs import FeatureSpec, HashableSpec
from dermbof.io.serialization import Array
from dermbof.models.encoder_cache import BagSource, EncoderCache, EncoderSpec, VectorCache
from dermbof.models.occlusion import OcclusionGrid, PatchLayout
from dermbof.preprocess.augmentation import AugmentationSpec
from dermbof.stacking.branch import Branch, FittedBranch, LabelledSamples, TrainingIndices

Views = tuple[AugmentationSpec | None, ...]
"""The versions of an image that are used: None for the original, followed by any augmented copies."""
HIDDEN_LABEL = -1
"""Replaces the class index of each sample outside the labelled training set, to prevent leakage."""


@dataclass(frozen=True)
class InMemoryBags:
    """A `BagSource` that holds its bags in memory, since the command `predict` does not write them to the cache."""

    samples: Sequence[SampleBags]

    def get_all_indices(self) -> Array:
        """Return the index of every sample."""
        return np.arange(len(self.samples))

    def count_features(self, specs: Sequence[FeatureSpec]) -> int:
        """Return the total number of features of `specs`."""
        return sum(self.load_bag(0, spec).features.shape[1] for spec in specs)

    def load_bag(self, index: int, spec: FeatureSpec) -> Bag:
        """Return one sample's bag."""
        return self.samples[index][spec.key]

    def load_bags(self, specs: Sequence[FeatureSpec], indices: Array | None = None) -> ChunkedBags:
        """Return the concatenated features of `specs` for the samples at `indices`, by default all, as one chunk."""
        samples = self.samples if indices is None else [self.samples[index] for index in indices]
        chunk = BagChunk.from_aligned_bags([[bags[spec.key] for spec in specs] for bags in samples])
        return ChunkedBags(chunk.counts, lambda: iter([chunk]))


@dataclass(frozen=True)
class BranchSamples:
    """The `samples` from which the branches of a pipeline predict.

    Attributes
    ----------
    bags : BagSource
    vector_cache : VectorCache
        The encoded vectors of `bags`.
    occlusion_grid : OcclusionGrid or None
        If present, all samples have the bags of one image. Sample i stands for that image without cell i, and the last
        sample for the whole image. A branch that is not explainable ignores the grid.
    """

    bags: BagSource
    vector_cache: VectorCache
    occlusion_grid: OcclusionGrid | None = None

    @classmethod
    def from_bags(cls, bags: BagSource, occlusion_grid: OcclusionGrid | None = None) -> "BranchSamples":
        """Wrap `bags`, with an empty vector cache."""
        return BranchSamples(bags, VectorCache(bags), occlusion_grid)

    def get_all_indices(self) -> Array:
        """Return the index of every sample."""
        return self.bags.get_all_indices()


@dataclass(frozen=True, kw_only=True)
class TrainingSamples(BranchSamples, LabelledSamples):
    """The `samples` on which the branches of a pipeline are fitted."""

    encoder_cache: EncoderCache

    @classmethod
    def from_encoder_cache(cls, encoder_cache: EncoderCache, train_indices: TrainingIndices) -> Self:
        """Wrap the cache's sample table. `y` is `HIDDEN_LABEL` outside `train_indices.labelled`."""
        table = encoder_cache.samples
        y = np.full(len(table.y), HIDDEN_LABEL)
        y[train_indices.labelled] = table.y[train_indices.labelled]
        return cls(
            bags=table,
            vector_cache=encoder_cache.vector_cache,
            y=y,
            groups=table.groups,
            metadata=table.column_values,
            encoder_cache=encoder_cache,
        )


@dataclass(frozen=True)
class TrainingCurve(Serializable, name="training curve", version=1):
    """The training of one network.

    Attributes
    ----------
    model, branch_key : str
        The pretrained network's name, and the `key` of its branch.
    training_losses, validation_losses : list of float
        The mean loss in each epoch. Without a validation split, `validation_losses` are NaN.
    learning_rate, device, precision
        As in `TrainedNetwork`.
    """

    model: str
    branch_key: str
    training_losses: list[float]
    validation_losses: list[float]
    learning_rate: float
    device: str
    precision: str

    def has_validation_split(self) -> bool:
        """Return whether part of the training set was held out."""
        return not np.isnan(self.validation_losses).all()


class PipelineBranch(HashableSpec, Branch):
    """A branch that a config describes. Fitting it on `TrainingSamples` returns a `FittedPipelineBranch`.

    Its `key` must cover everything that affects its decision values, including its code and its views.
    """

    @abstractmethod
    def get_feature_specs(self, view: AugmentationSpec | None) -> list[FeatureSpec]:
        """Return the specs of the bags that the branch reads in `view`, where None is the original image."""

    @abstractmethod
    def restore(self, state: Any) -> "FittedPipelineBranch":
        """Return the fitted branch whose `get_state` returned `state`."""

    def get_encoder_specs(self) -> list[EncoderSpec]:
        """Return the branch's encoder specs. Cross-validation fits the encoders first, so that branches share them."""
        return []

    def get_classifiers(self) -> list[Classifier]:
        """Return the classifiers that the branch fits, which are checked before training."""
        return []

    def may_be_explainable(self) -> bool:
        """Return False if this branch is never explainable, so that it is not refitted to compute attributions."""
        return False

    def fit_embedding(self, samples: TrainingSamples, train_indices: TrainingIndices) -> "FittedPipelineBranch | None":
        """Fit only what `compute_embeddings` needs, or return None if that depends on the target labels."""
        return None

    def describe_method(self) -> str | None:
        """Return sentences for the Methods text, if `get_encoder_specs` does not describe the branch."""
        return None


class FittedPipelineBranch(FittedBranch):
    """A fitted `branch`. It predicts from `BranchSamples`."""

    branch: PipelineBranch

    @abstractmethod
    def get_state(self) -> Serializable:
        """Return the fitted values, for the model file. Values that the config determines are omitted."""

    def compute_embeddings(self, samples: BranchSamples, indices: Array, views: Views) -> Array:
        """Compute the vectors on which `adapt` fits a classifier. By default they are the decision values.

        Returns
        -------
        float32 ndarray of shape (len(views), len(indices), d)
            The first axis has length 1 if the branch does not distinguish the views.
        """
        return self.decision_function(samples, indices)[None].astype(np.float32)

    def get_encoders(self) -> list[Encoder]:
        """Return the fitted encoder of each of the branch's encoder specs."""
        return []

    def get_training_curves(self) -> list[TrainingCurve]:
        """Return the curve of each network that it trained."""
        return []

    def is_explainable(self) -> bool:
        """Return whether the decision values and embeddings depend on `BranchSamples.occlusion_grid`."""
        return False

    def get_attribution_patches(self, bags: SampleBags) -> list[PatchLayout]:
        """Return the patches of one image that an occlusion grid has to cover."""
        return []

    def locate_structures(self, bags: SampleBags) -> list[tuple[str, Array]]:
        """Return the name and the (n, 3) patch boxes of each structure that the branch detects in one image."""
        return []
