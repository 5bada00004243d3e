"""A plug-in with a branch that is not a bag of features: a nearest-centroid classifier of thumbnails.

Like a network, it reads resized pixels, takes its held-out decision values from one validation split, serializes its
fitted state, and explains a score by each tile's contribution.
"""

from dataclasses import dataclass

import cv2
import numpy as np

import dermbof
from dermbof.core.serializable import Serializable
from dermbof.features.specs import FeatureSpec
from dermbof.models.branch import FittedPipelineBranch, PipelineBranch
from dermbof.models.occlusion import PatchLayout
from dermbof.models.pipeline import build_branch
from dermbof.preprocess.pipeline import PreprocessingPipeline

IMAGE_SIDE, TILE_SIDE = 120, 30
TILES_PER_SIDE = IMAGE_SIDE // TILE_SIDE
TILE_BOXES = np.array([(column, row, 1) for row, column in np.ndindex(TILES_PER_SIDE, TILES_PER_SIDE)]) * TILE_SIDE
DESCRIPTION = "Thumbnails were classified by the nearest centroid."


class Thumbnail(dermbof.LesionDescriptor):
    """The mean colour of each tile of the image's top left square."""

    def measure(self, lesion):
        size = TILES_PER_SIDE, TILES_PER_SIDE
        pixels = cv2.resize(lesion.rgb[:IMAGE_SIDE, :IMAGE_SIDE], size, interpolation=cv2.INTER_AREA)
        return {f"pixel_{index}": value / 255 for index, value in enumerate(pixels.ravel().tolist())}


@dataclass(frozen=True)
class CentroidState(Serializable, name="test centroids", version=1):
    midpoint: np.ndarray
    direction: np.ndarray


@dataclass(frozen=True)
class CentroidBranch(PipelineBranch):
    spec: FeatureSpec

    def _get_key_components(self):
        return "centroids", self.spec.key

    def get_feature_specs(self, view):
        return [self.spec]

    def load_pixels(self, samples, indices):
        return np.concatenate([samples.bags.load_bag(index, self.spec).features for index in indices])

    def fit(self, samples, train_indices, rng):
        x, y = self.load_pixels(samples, train_indices.labelled), samples.y[train_indices.labelled]
        negative_mean, positive_mean = x[y == 0].mean(axis=0), x[y == 1].mean(axis=0)
        return self.restore(CentroidState((negative_mean + positive_mean) / 2, positive_mean - negative_mean))

    def fit_with_held_out(self, samples, train_indices, splits, rng):
        return super().fit_with_held_out(samples, train_indices, splits[:1], rng)

    def restore(self, state):
        return FittedCentroidBranch(self, state)

    def may_be_explainable(self):
        return True

    def describe_method(self):
        return DESCRIPTION


@dataclass(frozen=True)
class FittedCentroidBranch(FittedPipelineBranch):
    branch: CentroidBranch
    state: CentroidState

    def get_state(self):
        return self.state

    def decision_function(self, samples, indices):
        products = (self.branch.load_pixels(samples, indices) - self.state.midpoint) * self.state.direction
        tile_contributions = products.reshape(len(indices), len(TILE_BOXES), 3).sum(axis=2, dtype=float)
        if samples.occlusion_grid:
            tile_contributions[indices[:, None] == samples.occlusion_grid.find_cells(TILE_BOXES)] = 0
        return tile_contributions.sum(axis=1, keepdims=True)

    def is_explainable(self):
        return True

    def get_attribution_patches(self, bags):
        return [PatchLayout(TILE_BOXES, TILE_SIDE)]


@build_branch.register(Thumbnail)
def build_centroid_branch(descriptor, entry, config, training_views, test_views):
    return CentroidBranch(FeatureSpec(PreprocessingPipeline(config.max_side), descriptor))
