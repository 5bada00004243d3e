"""The bag-of-features branch: encoders turn a sample's bags into one vector, and a classifier scores it."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dermbof.classifiers.base import Classifier, FittedClassifier, compute_total_variance
from dermbof.core.hashing import hash_source_code
from dermbof.core.serializable import Serializable
from dermbof.encoding.bags import BagChunk
from dermbof.encoding.base import Encoder
from dermbof.features.extraction import SampleBags
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.models.branch import BranchSamples, FittedPipelineBranch, PipelineBranch, TrainingSamples, Views
from dermbof.models.encoder_cache import EncoderSpec
from dermbof.models.occlusion import OcclusionGrid, PatchLayout
from dermbof.preprocess.augmentation import AugmentationSpec
from dermbof.stacking.branch import HeldOutFit, InnerSplits, TrainingIndices, collect_held_out_values
from dermbof.stacking.vector_branch import ClassifierTrainer, average_decision_values
from dermbof.supervised_encoding.base import LocalizingEncoder
from dermbof.supervised_encoding.instance_classifier import Labeller


def select_encoder_indices(spec: EncoderSpec, train_indices: TrainingIndices) -> Array:
    """Return the indices of the samples on which the encoder of `spec` is fitted."""
    return train_indices.supervised if spec.encoding.is_supervised else train_indices.all


def _stack_views(views: Views, encode_view: Callable[[AugmentationSpec | None], Array]) -> Array:
    """Return (views, n, d) vectors, holding at most one view's vectors besides the result."""
    vectors = encode_view(views[0])[None]
    if len(views) > 1:
        vectors = np.repeat(vectors, len(views), axis=0)
    for view_index, view in enumerate(views[1:], 1):
        vectors[view_index] = encode_view(view)
    return vectors


def _has_patches(spec: EncoderSpec) -> bool:
    return not spec.features[0].descriptor.is_global()


def _encode_occluded(encoder: Encoder, spec: EncoderSpec, samples: BranchSamples, grid: OcclusionGrid) -> Array:
    """Return (cells + 1, d) vectors: row i omits the patches of cell i, and the last row omits none.

    All rows encode the whole bag if the encoder does not support occlusion, the descriptor is global, or all patches
    lie in one cell, whose removal would leave the bag empty.
    """
    chunk = BagChunk.from_aligned_bags([[samples.bags.load_bag(0, feature_spec) for feature_spec in spec.features]])
    vector_count = len(grid.positions) + 1
    if encoder.supports_occlusion and _has_patches(spec):
        cell_indices = grid.find_cells(chunk.require_patch_boxes())
        if (cell_indices != cell_indices[0]).any():
            return encoder.encode_occluded(chunk.features, cell_indices, vector_count)
    return np.repeat(encoder.encode_chunk(chunk).astype(np.float32), vector_count, axis=0)


@dataclass(frozen=True)
class BagBranchState(Serializable, name="bag branch", version=1):
    """The fitted `encoders`, the `scales` of their vectors, and the `classifier` of the concatenated vectors."""

    encoders: list[Encoder]
    scales: list[float]
    classifier: FittedClassifier | None = None

    def concatenate(self, blocks: Sequence[Array]) -> Array:
        """Scale and concatenate the (n, d) vectors of each encoder."""
        if len(blocks) == 1:
            return blocks[0]
        vectors = np.hstack(blocks)
        vectors *= np.repeat(np.array(self.scales, np.float32), [block.shape[1] for block in blocks])
        return vectors


@dataclass(frozen=True)
class BagBranch(PipelineBranch):
    """Encoders whose vectors are concatenated for one classifier.

    Attributes
    ----------
    encoder_specs : tuple of EncoderSpec
    trainer : ClassifierTrainer or None
        If None, the vectors themselves are the decision values, as for the checklist's fixed rules.
    training_views, test_views : Views
        `test_views` is a prefix of `training_views`. Decision values are averaged over `test_views`.
    """

    encoder_specs: tuple[EncoderSpec, ...]
    trainer: ClassifierTrainer | None
    training_views: Views = (None,)
    test_views: Views = (None,)

    def _get_key_components(self) -> tuple[Any, ...]:
        return (
            [spec.key for spec in self.encoder_specs],
            self.trainer and (self.trainer.classifier.get_cache_key(), self.trainer.balance),
            [[spec.key for spec in self.get_feature_specs(view)] for view in self.training_views],
            len(self.test_views),
            [spec.is_augmented for spec in self.encoder_specs] if len(self.training_views) > 1 else None,
            hash_source_code(__name__),
        )

    def get_feature_specs(self, view: AugmentationSpec | None) -> list[FeatureSpec]:
        return [feature_spec for spec in self.encoder_specs for feature_spec in spec.get_feature_specs(view)]

    def get_encoder_specs(self) -> list[EncoderSpec]:
        return list(self.encoder_specs)

    def get_classifiers(self) -> list[Classifier]:
        classifiers = [self.trainer.classifier] if self.trainer else []
        encodings = [spec.encoding for spec in self.encoder_specs]
        return classifiers + [
            encoding.get_patch_classifier() for encoding in encodings if isinstance(encoding, Labeller)
        ]

    def may_be_explainable(self) -> bool:
        return any(map(_has_patches, self.encoder_specs))

    def restore(self, state: BagBranchState) -> "FittedBagBranch":
        pairs = zip(state.encoders, self.encoder_specs, strict=True)
        encoders = [encoder.bind_encoding(spec.encoding) for encoder, spec in pairs]
        return FittedBagBranch(self, replace(state, encoders=encoders))

    def _fit_encoders(self, samples: TrainingSamples, train_indices: TrainingIndices) -> list[Encoder]:
        cache = samples.encoder_cache
        return [cache.get_encoder(spec, select_encoder_indices(spec, train_indices)) for spec in self.encoder_specs]

    def fit_embedding(self, samples: TrainingSamples, train_indices: TrainingIndices) -> "FittedBagBranch":
        """Fit the encoders, but not the classifier.

        With several encoders, their vectors are scaled to contribute equally to a total variance of 1, regardless of
        their lengths.
        """
        encoders = self._fit_encoders(samples, train_indices)
        if len(encoders) == 1:
            return self.restore(BagBranchState(encoders, [1.0]))
        scales = []
        for encoder, spec in zip(encoders, self.encoder_specs, strict=True):
            vectors = samples.vector_cache.encode(encoder, spec, train_indices.supervised, None)
            scales.append((len(encoders) * compute_total_variance(vectors)) ** -0.5)
        return self.restore(BagBranchState(encoders, scales))

    def _fit_classifier(
        self, embedding: "FittedBagBranch", samples: TrainingSamples, indices: Array, rng: np.random.Generator
    ) -> "FittedBagBranch":
        if self.trainer is None:
            return embedding
        x = embedding.compute_embeddings(samples, indices, self.training_views)
        return embedding.attach_classifier(self.trainer.fit(x, samples.y[indices], rng))

    def fit(
        self, samples: TrainingSamples, train_indices: TrainingIndices, rng: np.random.Generator
    ) -> "FittedBagBranch":
        return self._fit_classifier(self.fit_embedding(samples, train_indices), samples, train_indices.labelled, rng)

    def fit_with_held_out(
        self, samples: TrainingSamples, train_indices: TrainingIndices, splits: InnerSplits, rng: np.random.Generator
    ) -> HeldOutFit:
        """Fit the branch, and compute its held-out decision values on the inner `splits`.

        The inner fits reuse the branch's unsupervised encoders and its scales. If no encoder is supervised, they also
        reuse the encoded vectors, and the kernel matrix if the classifier has one.
        """
        embedding, indices = self.fit_embedding(samples, train_indices), train_indices.labelled
        if self.trainer and not any(spec.encoding.is_supervised for spec in self.encoder_specs):
            x = embedding.compute_embeddings(samples, indices, self.training_views)
            classifier, positions, values = self.trainer.fit_with_held_out(x, samples.y[indices], splits, rng)
            return HeldOutFit(embedding.attach_classifier(classifier), positions, values)

        def score_split(train: Array, test: Array) -> Array:
            encoders = self._fit_encoders(samples, train_indices.select_inner_fold(train))
            inner_embedding = self.restore(BagBranchState(encoders, embedding.state.scales))
            inner_branch = self._fit_classifier(inner_embedding, samples, indices[train], deepcopy(rng))
            return inner_branch.decision_function(samples, indices[test])

        fitted_branch = self._fit_classifier(embedding, samples, indices, deepcopy(rng))
        return HeldOutFit(fitted_branch, *collect_held_out_values(splits, score_split))


@dataclass(frozen=True)
class FittedBagBranch(FittedPipelineBranch):
    """A fitted `BagBranch`.

    An instance that `fit_embedding` returns has no classifier yet, so its decision values have zero columns unless the
    branch has no `trainer`.
    """

    branch: BagBranch
    state: BagBranchState

    def get_state(self) -> BagBranchState:
        return self.state

    def get_encoders(self) -> list[Encoder]:
        return self.state.encoders

    def attach_classifier(self, classifier: FittedClassifier) -> "FittedBagBranch":
        """Return a branch with these encoders and `classifier`."""
        return FittedBagBranch(self.branch, BagBranchState(self.state.encoders, self.state.scales, classifier))

    def _get_encoders_with_specs(self) -> list[tuple[Encoder, EncoderSpec]]:
        return list(zip(self.state.encoders, self.branch.encoder_specs, strict=True))

    def compute_embeddings(self, samples: BranchSamples, indices: Array, views: Views) -> Array:
        encoders = self._get_encoders_with_specs()
        if grid := samples.occlusion_grid:
            blocks = [_encode_occluded(encoder, spec, samples, grid)[indices] for encoder, spec in encoders]
            return self.state.concatenate(blocks)[None]

        def encode_view(view: AugmentationSpec | None) -> Array:
            blocks = [samples.vector_cache.encode(encoder, spec, indices, view) for encoder, spec in encoders]
            return self.state.concatenate(blocks)

        is_augmented = any(spec.is_augmented for spec in self.branch.encoder_specs)
        return _stack_views(views if is_augmented else views[:1], encode_view)

    def decision_function(self, samples: BranchSamples, indices: Array) -> Array:
        if self.branch.trainer and self.state.classifier is None:
            return np.empty((len(indices), 0))
        x = self.compute_embeddings(samples, indices, self.branch.test_views)
        return average_decision_values(self.state.classifier, x)

    def _get_occludable_specs(self) -> list[FeatureSpec]:
        specs = [
            spec
            for encoder, spec in self._get_encoders_with_specs()
            if encoder.supports_occlusion and _has_patches(spec)
        ]
        return [feature_spec for spec in specs for feature_spec in spec.features]

    def is_explainable(self) -> bool:
        return bool(self._get_occludable_specs())

    def get_attribution_patches(self, bags: SampleBags) -> list[PatchLayout]:
        return [PatchLayout(bags[spec.key].patches, spec.delta) for spec in self._get_occludable_specs()]

    def locate_structures(self, bags: SampleBags) -> list[tuple[str, Array]]:
        structures = []
        for encoder, spec in self._get_encoders_with_specs():
            if isinstance(encoder, LocalizingEncoder):
                chunk = BagChunk.from_aligned_bags([[bags[feature_spec.key] for feature_spec in spec.features]])
                name = spec.features[0].descriptor.get_display_name()
                structures.append((name, chunk.require_patch_boxes()[encoder.classify_patches(chunk)]))
        return structures
