"""Occlusion attributions of misclassified test images, from the model that classified them."""

import numpy as np

from dermbof.datasets.lesion import Lesion
from dermbof.features.samples import SampleTable
from dermbof.io.serialization import Array
from dermbof.models.fitted import FittedPipeline
from dermbof.models.occlusion import AttributionMap
from dermbof.patterns.patch_maps import rasterize_patches
from dermbof.stacking.base import ClassifierOutput

MAX_ERROR_COUNT = 8
Attributions = dict[int, AttributionMap]
"""The attribution map of each explained sample, by sample index."""


def rank_errors(truth: Array, scores: Array, predicted: Array) -> Array:
    """Return the indices of the most confident errors, alternating between the true classes.

    An error that is selected from the pooled test images is also selected from the test images of its own fold, so
    each fold can compute its attributions independently.

    Parameters
    ----------
    truth, predicted : ndarray of shape (n,)
        Class indices.
    scores : ndarray of shape (n, 1) or (n, classes)
        As in a `ClassifierOutput`.

    Returns
    -------
    ndarray
        At most `MAX_ERROR_COUNT` indices, the most confident first.
    """
    targets = truth[:, None] == (np.arange(scores.shape[1]) if scores.shape[1] > 1 else 1)
    errors = np.flatnonzero(predicted != truth)
    errors = errors[np.argsort(-np.abs(scores - targets).sum(axis=1)[errors], kind="stable")]
    rank_in_class = np.empty(len(errors), int)
    for label in np.unique(truth[errors]):
        rank_in_class[truth[errors] == label] = np.arange(np.count_nonzero(truth[errors] == label))
    return errors[np.lexsort([-truth[errors], rank_in_class])[:MAX_ERROR_COUNT]]


def _create_lesion_from_patches(patch_boxes: list[Array]) -> Lesion:
    """Return a lesion whose mask is the union of the patches, to size the occlusion cells without decoding images."""
    boxes = np.concatenate(patch_boxes)
    width, height = (boxes[:, :2] + boxes[:, 2:]).max(axis=0).tolist()
    return Lesion(np.zeros((height, width, 3), np.uint8), rasterize_patches(boxes, (height, width)))


def explain_errors(
    model: FittedPipeline, samples: SampleTable, test_indices: Array, output: ClassifierOutput, positive_column: int = 0
) -> Attributions:
    """Return the attributions of the errors that `rank_errors` selects; empty if `model` is not explainable.

    Parameters
    ----------
    model : FittedPipeline
        The model that produced `output`.
    samples : SampleTable
        The table whose cached bags are occluded.
    test_indices : ndarray
        The indices of the samples that `output` predicts.
    output : ClassifierOutput
        With more than two classes, the predicted class's score is explained.
    positive_column : int
        If `output` has two classes, the column of the model's scores that is explained.
    """
    if not model.is_explainable():
        return {}
    specs = model.pipeline.get_feature_specs(model.pipeline.test_views)
    local_specs = [spec for spec in model.pipeline.get_feature_specs() if not spec.descriptor.is_global()]
    attributions = {}
    for position in rank_errors(samples.y[test_indices], output.scores, output.predicted):
        index = int(test_indices[position])
        column = int(output.predicted[position]) if output.scores.shape[1] > 1 else positive_column
        bags = {spec.key: samples.load_bag(index, spec) for spec in specs}
        patch_boxes = [bags[spec.key].patches for spec in local_specs]
        patch_boxes += [layout.boxes for layout in model.get_attribution_patches(bags)]
        attributions[index] = model.explain(bags, _create_lesion_from_patches(patch_boxes), column)
    return attributions
