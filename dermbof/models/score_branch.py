"""The branch of the descriptor `scores`, whose decision values are read from a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dermbof.core.hashing import hash_source_code
from dermbof.core.serializable import Serializable
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.models.branch import BranchSamples, FittedPipelineBranch, PipelineBranch, TrainingSamples
from dermbof.preprocess.augmentation import AugmentationSpec
from dermbof.stacking.branch import TrainingIndices


@dataclass(frozen=True)
class ScoreBranchState(Serializable, name="score branch", version=1):
    """The state of a `ScoreBranch`, which fits nothing."""


@dataclass(frozen=True)
class ScoreBranch(PipelineBranch):
    """A branch whose decision values are the tabular features of `spec`."""

    spec: FeatureSpec

    def _get_key_components(self) -> tuple[Any, ...]:
        return self.spec.key, hash_source_code(__name__)

    def get_feature_specs(self, view: AugmentationSpec | None) -> list[FeatureSpec]:
        return [self.spec]

    def restore(self, state: ScoreBranchState) -> "FittedScoreBranch":
        return FittedScoreBranch(self)

    def fit(
        self, samples: TrainingSamples, train_indices: TrainingIndices, rng: np.random.Generator
    ) -> "FittedScoreBranch":
        return FittedScoreBranch(self)


@dataclass(frozen=True)
class FittedScoreBranch(FittedPipelineBranch):
    """A `ScoreBranch` in a fitted pipeline."""

    branch: ScoreBranch

    def get_state(self) -> ScoreBranchState:
        return ScoreBranchState()

    def decision_function(self, samples: BranchSamples, indices: Array) -> Array:
        return np.vstack([samples.bags.load_bag(index, self.branch.spec).features for index in indices.tolist()])
