"""Describe a lesion as a few homogeneous regions, which are the instances of multiple-instance learning (Situ)."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import Bag, BagDescriptor
from dermbof.descriptors.color import ColorMoments
from dermbof.descriptors.laws import Laws
from dermbof.descriptors.lbp import Lbp
from dermbof.io.serialization import Array
from dermbof.sampling import Dense

CELL_COUNT = 200
"""The approximate number of grid cells into which a lesion is divided."""
CELL_DESCRIPTORS = (ColorMoments(), Laws(log=True), Lbp())


class _Cut(NamedTuple):
    """A bipartition of a subgraph's `nodes`. `side_indices` are the indices into `nodes` of one side."""

    nodes: Array
    cost: float
    side_indices: Array


def _find_normalized_cut(affinity: Array, nodes: Array) -> _Cut:
    """Minimise cut/vol(A) + cut/vol(B) in the subgraph of `nodes`, along its Fiedler vector (Shi and Malik)."""
    if len(nodes) < 2:
        return _Cut(nodes, np.inf, np.zeros(0, int))
    subgraph = affinity[np.ix_(nodes, nodes)]
    degrees = subgraph.sum(axis=1)
    _, eigenvectors = np.linalg.eigh(subgraph / np.sqrt(np.outer(degrees, degrees)))
    order = np.argsort(eigenvectors[:, -2] / np.sqrt(degrees), kind="stable")
    volumes = np.cumsum(degrees[order])[:-1]
    cut_weights = volumes - np.diag(subgraph[np.ix_(order, order)].cumsum(axis=0).cumsum(axis=1))[:-1]
    costs = cut_weights / volumes + cut_weights / (degrees.sum() - volumes)
    return _Cut(nodes, float(costs.min()), order[: costs.argmin() + 1])


def partition_graph(affinity: Array, subgraph_count: int) -> list[Array]:
    """Partition a graph by repeatedly splitting the subgraph whose normalised cut has the lowest cost.

    Parameters
    ----------
    affinity : (n, n) symmetric array
    subgraph_count : int

    Returns
    -------
    list of int arrays
        The node indices of each of min(`subgraph_count`, n) subgraphs.
    """
    cuts = [_find_normalized_cut(affinity, np.arange(len(affinity)))]
    while len(cuts) < min(subgraph_count, len(affinity)):
        nodes, _, side_indices = cuts.pop(int(np.argmin([cut.cost for cut in cuts])))
        cuts.append(_find_normalized_cut(affinity, np.sort(nodes[side_indices])))
        cuts.append(_find_normalized_cut(affinity, np.delete(nodes, side_indices)))
    return [cut.nodes for cut in cuts]


def _compute_squared_distances(points: Array) -> Array:
    """Return the (n, n) squared Euclidean distances between the (n, d) `points`."""
    return ((points[:, None] - points) ** 2).sum(axis=2)


class Regions(BagDescriptor):
    """Segments the lesion into regions by a normalised cut of small grid cells.

    A region's features are the means of its cells' colour moments, log Laws energies and local binary patterns.
    """

    uses_color: ClassVar[bool] = True
    count: int = Field(5, ge=1, le=20, description="The number of regions per lesion. 1 is the whole-lesion baseline.")

    def names(self) -> list[str]:
        return [f"region_{name}" for descriptor in CELL_DESCRIPTORS for name in descriptor.names()]

    def _create_bag(self, lesion: Lesion) -> Bag:
        preferred_size = round(np.sqrt(np.count_nonzero(lesion.mask) / CELL_COUNT))
        cell_size = min(max(8, preferred_size), *lesion.mask.shape)
        cells, _ = Dense().sample_patches(lesion, cell_size)
        color_moments, laws, lbp = (descriptor.describe(lesion, cells) for descriptor in CELL_DESCRIPTORS)
        features = np.hstack([color_moments, laws, lbp])

        is_adjacent = _compute_squared_distances(cells[:, :2] / cell_size) < 2.5
        color_distances = _compute_squared_distances(color_moments[:, ::3])  # The mean of each channel.
        affinity = is_adjacent * np.exp(-color_distances / (3 * np.median(color_distances[is_adjacent]) + 4)) + 1e-6
        regions = partition_graph(affinity, self.count)

        # The patch of a region is the square with its area and centroid.
        sides = np.array([cell_size * np.sqrt(len(nodes)) for nodes in regions])
        corners = np.array([cells[nodes, :2].mean(axis=0) for nodes in regions]) + (cell_size - sides[:, None]) / 2
        return Bag(np.column_stack([corners, sides]), np.array([features[nodes].mean(axis=0) for nodes in regions]))

    def bags(self, lesions: Sequence[Lesion]) -> list[Bag]:
        return [self._create_bag(lesion) for lesion in lesions]
