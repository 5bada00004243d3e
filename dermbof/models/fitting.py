"""Fitting a pipeline on one training set. Cross-validation, tuning and `train` all use these functions."""

from typing import cast

from dermbof.io.serialization import Array
from dermbof.models.branch import FittedPipelineBranch, TrainingSamples
from dermbof.models.encoder_cache import EncoderCache
from dermbof.models.fitted import FittedPipeline, ModelState, StoredBranch
from dermbof.models.pipeline import Pipeline
from dermbof.stacking.base import ClassifierOutput
from dermbof.stacking.branch import TrainingIndices


def fit_pipeline(encoder_cache: EncoderCache, pipeline: Pipeline, train_indices: TrainingIndices) -> FittedPipeline:
    """Fit `pipeline` on the samples of `encoder_cache` at `train_indices`."""
    samples = TrainingSamples.from_encoder_cache(encoder_cache, train_indices)
    model = pipeline.meta_classifier.fit(samples, train_indices)

    index_by_id = {id(branch): index for index, branch in enumerate(pipeline.branches)}
    stored_branches = [
        StoredBranch(index_by_id[id(fitted.branch)], fitted.get_state())
        for fitted in cast(list[FittedPipelineBranch], model.branches)
    ]
    # A checklist can leave a branch unused. `adapt` and the prediction report still read that branch's embedding.
    used_indices = {stored.index for stored in stored_branches}
    for index, branch in enumerate(pipeline.branches):
        if index not in used_indices and (embedding := branch.fit_embedding(samples, train_indices)):
            stored_branches.append(StoredBranch(index, embedding.get_state()))
    class_names = encoder_cache.samples.classes.names
    return FittedPipeline(pipeline, ModelState(class_names, stored_branches, model.meta_classifier))


def fit_and_predict(
    encoder_cache: EncoderCache, pipeline: Pipeline, train_indices: TrainingIndices, test_indices: Array
) -> tuple[FittedPipeline, ClassifierOutput]:
    """Fit `pipeline`, and predict the samples at `test_indices` with the vectors that `encoder_cache` already holds."""
    model = fit_pipeline(encoder_cache, pipeline, train_indices)
    return model, model.predict(encoder_cache.samples, test_indices, encoder_cache.vector_cache)
