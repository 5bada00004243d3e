"""Adapting a fitted pipeline to a new site, with a further classifier on the embeddings of each branch."""

from dataclasses import dataclass, replace
from typing import Self, cast

from dermbof.classifiers.base import FittedClassifier
from dermbof.classifiers.svm import Svm
from dermbof.features.samples import SampleTable
from dermbof.io.serialization import Array
from dermbof.models.branch import BranchSamples
from dermbof.models.fitted import FittedPipeline, ModelState, StoredBranch
from dermbof.stacking.adaptation import AdaptedModel, fit_adapted_model
from dermbof.stacking.base import ClassifierOutput, StackedModel
from dermbof.stacking.stacking_classifier import StackingClassifier
from dermbof.stacking.vector_branch import ClassifierTrainer, FittedVectorBranch, LabelledVectors, VectorBranch

TARGET_CLASSIFIER = Svm(C=2)
"""The classifier that `adapt` fits on each branch's embeddings.

It is fixed because the model's own classifier could be a third-party estimator, and reading a model file must not
import a module that the file names.
"""


@dataclass(frozen=True)
class PipelineAdapter:
    """Adapts one model to any subset of a new site's samples, whose embeddings are computed only once.

    Attributes
    ----------
    samples : LabelledVectors
        One block with the embeddings of each branch in `embedding_indices`, followed by one block with the decision
        values of each of the model's fitted branches.
    embedding_indices : list of int
        Indices into `Pipeline.branches`.
    source, merge_matrix, stacking
        The arguments of `fit_adapted_model`. The branches of `source` and `stacking` read the blocks of `samples`.
    """

    samples: LabelledVectors
    embedding_indices: list[int]
    source: StackedModel
    merge_matrix: Array
    stacking: StackingClassifier

    @classmethod
    def from_model(cls, model: FittedPipeline, table: SampleTable, merge_matrix: Array) -> Self:
        """Run `model` on `table`, which must hold the pipeline's features for every training view."""
        pipeline, config = model.pipeline, model.pipeline.config
        samples = BranchSamples.from_bags(table)
        embeddings = [
            branch.compute_embeddings(samples, table.get_all_indices(), pipeline.training_views)
            for branch in model.first_fits.values()
        ]
        blocks = [*embeddings, *model.stacked_model.compute_decision_values(samples)]
        trainer = ClassifierTrainer(TARGET_CLASSIFIER, config.balance, len(pipeline.test_views))
        target_branches = [VectorBranch(trainer, index) for index in range(len(embeddings))]
        source_branches = [FittedVectorBranch(index) for index in range(len(embeddings), len(blocks))]
        return cls(
            samples=LabelledVectors(blocks, y=table.y, groups=table.groups),
            embedding_indices=list(model.first_fits),
            source=StackedModel(source_branches, model.state.meta_classifier),
            merge_matrix=merge_matrix,
            stacking=StackingClassifier(target_branches, config.balance, config.threshold, config.seed),
        )

    def fit(self, indices: Array) -> AdaptedModel:
        """Adapt the model to the samples at `indices`. The result's `predict` takes `self.samples` as input."""
        return fit_adapted_model(self.source, self.merge_matrix, self.stacking, self.samples, indices)

    def predict_source(self, indices: Array) -> ClassifierOutput:
        """Predict the samples at `indices` with the unadapted model, whose classes are not merged."""
        return self.source.predict(self.samples, indices)

    def update_state(self, state: ModelState, adapted: AdaptedModel) -> ModelState:
        """Return the model's `state` with the classifiers and the meta-classifier of `adapted`, a result of `fit`."""
        target_branches = cast(list[FittedVectorBranch], adapted.branches[len(self.source.branches) :])
        stored_branches = [
            StoredBranch(index, cast(FittedClassifier, branch.classifier))
            for index, branch in zip(self.embedding_indices, target_branches, strict=True)
        ]
        return replace(state, branches=[*state.branches, *stored_branches], meta_classifier=adapted.meta_classifier)
