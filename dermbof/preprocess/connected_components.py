"""Label and measure the connected components of a binary mask.

Labelling works on runs, the horizontal sequences of foreground pixels (He, Chao and Suzuki 2008), which are far fewer
than the pixels. docs/performance.md compares the speed with OpenCV's.
"""

from dataclasses import dataclass

import numpy as np

from dermbof.core.jit import jit_compile
from dermbof.io.serialization import Array


def _find_runs(mask: Array) -> tuple[Array, Array, Array]:
    """Return each run's row, start column and exclusive end column, in raster order."""
    height, width = mask.shape
    # With a background column before each row and a background pixel at the end, every run has both transitions.
    pixels = np.zeros(height * (width + 1) + 1, bool)
    pixels[:-1].reshape(height, width + 1)[:, 1:] = mask
    transitions = np.flatnonzero(pixels[1:] != pixels[:-1]).astype(np.int32)
    rows, starts = np.divmod(transitions[::2], np.int32(width + 1))
    return rows, starts, starts + (transitions[1::2] - transitions[::2])


@jit_compile
def _find_root(parents: Array, run: int) -> int:
    """Return the root of `run` in the union-find forest `parents`, with path halving."""
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@jit_compile
def _label_runs(rows: Array, starts: Array, ends: Array, margin: int) -> Array:
    """Return each run's component index. Runs in adjacent rows join if they overlap when widened by `margin`."""
    parents = np.arange(len(rows))
    first_neighbor = 0
    for run in range(len(rows)):
        previous_row = rows[run] - 1
        while rows[first_neighbor] < previous_row or (
            rows[first_neighbor] == previous_row and ends[first_neighbor] + margin <= starts[run]
        ):
            first_neighbor += 1
        neighbor = first_neighbor
        while rows[neighbor] == previous_row and starts[neighbor] < ends[run] + margin:
            neighbor_root, run_root = _find_root(parents, neighbor), _find_root(parents, run)
            parents[max(neighbor_root, run_root)] = min(neighbor_root, run_root)
            neighbor += 1
    labels = np.empty(len(rows), np.int32)
    component_count = 0
    for run in range(len(rows)):
        if parents[run] == run:
            labels[run] = component_count
            component_count += 1
        else:
            labels[run] = labels[parents[run]]
    return labels


@jit_compile
def _compute_component_statistics(rows: Array, starts: Array, ends: Array, labels: Array) -> Array:
    """Return (7, component_count): the bounding box's left, top, right and bottom, the area, Σ 2x and Σ 2y."""
    statistics = np.zeros((7, labels.max() + 1 if len(labels) else 0), np.int64)
    left, top, right, bottom, area, doubled_x_sum, doubled_y_sum = statistics
    for run, label in enumerate(labels):
        row, start, end = rows[run], starts[run], ends[run]
        if area[label] == 0:
            left[label], top[label] = start, row
        left[label], right[label], bottom[label] = min(left[label], start), max(right[label], end), row + 1
        area[label] += end - start
        doubled_x_sum[label] += (start + end - 1) * (end - start)
        doubled_y_sum[label] += 2 * row * (end - start)
    return statistics


@jit_compile
def _fill_runs(rows: Array, starts: Array, ends: Array, values: Array, plane: Array) -> None:
    """Write each run's element of `values` to its pixels in `plane`. Runs with the value 0 are skipped."""
    for run, value in enumerate(values):
        if value:
            plane[rows[run], starts[run] : ends[run]] = value


@jit_compile
def _reduce_runs(rows: Array, starts: Array, ends: Array, labels: Array, component_count: int, plane: Array) -> Array:
    """Return (2, component_count): the sum of `plane` in each component, and its maximum, which is at least 0."""
    reductions = np.zeros((2, component_count))
    for run, label in enumerate(labels):
        total, maximum = 0.0, reductions[1, label]
        for value in plane[rows[run], starts[run] : ends[run]]:
            total, maximum = total + value, max(maximum, value)
        reductions[0, label] += total
        reductions[1, label] = maximum
    return reductions


@dataclass(frozen=True)
class ConnectedComponents:
    """The n connected components of a mask, in the raster order of their first pixels.

    Attributes
    ----------
    shape : tuple of int
        The shape of the mask.
    runs : tuple of three arrays
        Each run's row, start column and exclusive end column.
    run_labels : array
        Each run's component index.
    top, width, height : (n,) int arrays
        The bounding boxes, in pixels.
    area : (n,) int array
    centroids : (n, 2) array
        As (x, y).
    """

    shape: tuple[int, ...]
    runs: tuple[Array, Array, Array]
    run_labels: Array
    top: Array
    width: Array
    height: Array
    area: Array
    centroids: Array

    def __len__(self) -> int:
        return len(self.area)

    def compute_box_sizes(self) -> Array:
        """Return the longer side of each bounding box."""
        return np.maximum(self.width, self.height)

    def compute_box_diagonals(self) -> Array:
        """Return the diagonal of each bounding box, which approximates the length of a thin line."""
        return np.hypot(self.width, self.height)

    def _reduce_plane(self, plane: Array) -> Array:
        """Return the (2, n) sums and maxima of `plane` in each component."""
        plane = plane.view(np.uint8) if plane.dtype == bool else plane
        return _reduce_runs(*self.runs, self.run_labels, len(self), np.ascontiguousarray(plane))

    def compute_sums(self, plane: Array) -> Array:
        """Return the sum of `plane` in each component. For a bool plane, the sum is the area of the overlap."""
        return self._reduce_plane(plane)[0]

    def compute_means(self, plane: Array) -> Array:
        """Return the mean of `plane` in each component."""
        return self.compute_sums(plane) / self.area

    def compute_maxima(self, plane: Array) -> Array:
        """Return the maximum of `plane` in each component, or 0 if the maximum is negative."""
        return self._reduce_plane(plane)[1].astype(plane.dtype)

    def rasterize_values(self, values: Array) -> Array:
        """Return a plane in which each component has its element of the (n,) `values`, and the background is 0."""
        plane = np.zeros(self.shape, values.dtype)
        _fill_runs(*self.runs, values[self.run_labels], plane)
        return plane

    def create_mask(self, is_selected: Array) -> Array:
        """Return the mask of the components for which the (n,) `is_selected` is true."""
        return self.rasterize_values(np.asarray(is_selected, bool))


def label_connected_components(mask: Array, connectivity: int = 8) -> ConnectedComponents:
    """Find the connected components of a (height, width) bool `mask`, with a `connectivity` of 4 or 8."""
    runs = _find_runs(mask)
    run_labels = _label_runs(*runs, 1 if connectivity == 8 else 0)
    left, top, right, bottom, area, doubled_x_sum, doubled_y_sum = _compute_component_statistics(*runs, run_labels)
    centroids = np.column_stack([doubled_x_sum, doubled_y_sum]) / (2 * area[:, None])
    return ConnectedComponents(mask.shape, runs, run_labels, top, right - left, bottom - top, area, centroids)


def remove_small_components(mask: Array, min_area: float) -> Array:
    """Return `mask` without the 8-connected components that have fewer than `min_area` pixels."""
    components = label_connected_components(mask)
    return components.create_mask(components.area >= min_area)
