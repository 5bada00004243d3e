"""Helpers that build stacking classifiers for in-memory feature vectors."""

from dermbof.stacking.branch import TrainingIndices
from dermbof.stacking.stacking_classifier import StackingClassifier
from dermbof.stacking.thresholds import Cost
from dermbof.stacking.vector_branch import ClassifierTrainer, VectorBranch


def create_stacking(classifiers, threshold=None, balance="weights", seed=0, test_view_count=1):
    """Return a stacking classifier in which `classifiers[i]` reads feature block i."""
    branches = [
        VectorBranch(ClassifierTrainer(classifier, balance, test_view_count), index)
        for index, classifier in enumerate(classifiers)
    ]
    return StackingClassifier(branches, balance, threshold or Cost(), seed)


def get_training_indices(samples):
    """Return training indices that cover every sample."""
    return TrainingIndices.from_indices(samples.get_all_indices())
