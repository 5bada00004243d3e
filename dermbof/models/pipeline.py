"""The unfitted pipeline of a config: its branches, and the meta-classifier that combines them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, Self

from dermbof.classifiers.base import Classifier
from dermbof.config.schema import Config, DescriptorConfig
from dermbof.core.errors import InputError
from dermbof.descriptors.base import Descriptor, PatchDescriptor
from dermbof.descriptors.finetune import Finetune
from dermbof.descriptors.scores import Scores
from dermbof.encoding.identity import IdentityEncoding
from dermbof.encoding.pooled import Pooled
from dermbof.encoding.tabular import TabularEncoding
from dermbof.features.specs import FeatureSpec, HashableSpec, deduplicate_specs
from dermbof.models.bag_branch import BagBranch
from dermbof.models.branch import PipelineBranch, Views
from dermbof.models.encoder_cache import EncoderSpec
from dermbof.models.network_branch import NetworkBranch
from dermbof.models.network_training import TrainingJob
from dermbof.models.score_branch import ScoreBranch
from dermbof.preprocess.augmentation import AugmentationSpec
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.stacking.base import MetaClassifier
from dermbof.stacking.stacking_classifier import MetaClassifierConfig, StackingClassifier
from dermbof.stacking.threshold_classifier import ThresholdClassifier
from dermbof.stacking.vector_branch import ClassifierTrainer


@dataclass(frozen=True)
class Pipeline(HashableSpec):
    """The unfitted components that are fitted together on one training set.

    Attributes
    ----------
    branches : tuple of PipelineBranch
        Every branch that `meta_classifier` may fit.
    meta_classifier : MetaClassifier
    config : Config
    training_views, test_views : Views
        The views that the classifiers are trained on, and the views whose decision values are averaged in prediction.
    """

    branches: tuple[PipelineBranch, ...]
    meta_classifier: MetaClassifier
    config: Config
    training_views: Views = (None,)
    test_views: Views = (None,)

    def _get_key_components(self) -> tuple[Any, ...]:
        return [branch.key for branch in self.branches], self.meta_classifier.get_cache_key()

    def get_encoder_specs(self) -> list[EncoderSpec]:
        """Return the encoder specs of all branches."""
        return [spec for branch in self.branches for spec in branch.get_encoder_specs()]

    def get_feature_specs(self, views: Views = (None,)) -> list[FeatureSpec]:
        """Return the distinct specs that the branches read in `views`, by default in the original image."""
        return deduplicate_specs(
            spec for view in views for branch in self.branches for spec in branch.get_feature_specs(view)
        )

    def get_image_specs(self) -> list[FeatureSpec]:
        """Return the specs that are computed from the original image."""
        return [spec for spec in self.get_feature_specs() if not spec.descriptor.reads_table]

    def get_novelty_specs(self) -> list[FeatureSpec]:
        """Return the image specs whose mean features can show a distribution shift, which raw pixels cannot."""
        return [spec for spec in self.get_image_specs() if not spec.descriptor.is_network_input]

    def reject_network_branches(self, caller: str) -> None:
        """Raise InputError if a branch fine-tunes a network, since `caller` needs features that exist before a fit."""
        if self.get_network_branches():
            raise InputError(f"{caller}: finetune is a classifier, and has no fixed features. Use backbone instead.")
        self.reject_external_scores(caller)

    def reject_external_scores(self, caller: str) -> None:
        """Raise InputError if a branch reads external scores, since `caller` needs a method that applies to images."""
        if self.get_score_branches():
            raise InputError(
                f"{caller}: the descriptor 'scores' applies to run and sweep only. To use another method's output as "
                "an input, use the descriptor 'columns' with its 'file'."
            )

    def get_score_branches(self) -> list[ScoreBranch]:
        """Return the branches that read the scores of an external method."""
        return [branch for branch in self.branches if isinstance(branch, ScoreBranch)]

    def get_network_branches(self) -> list[NetworkBranch]:
        """Return the branches that fine-tune a network."""
        return [branch for branch in self.branches if isinstance(branch, NetworkBranch)]

    def get_tabular_specs(self) -> list[FeatureSpec]:
        """Return the specs that are read from a table."""
        return [spec for spec in self.get_feature_specs() if spec.descriptor.reads_table]

    def get_classifiers(self) -> list[Classifier]:
        """Return the classifiers of all branches, including those of `labeller` encodings."""
        return [classifier for branch in self.branches for classifier in branch.get_classifiers()]

    def simplify_for_ranking(self) -> Self:
        """Return the cheapest pipeline that ranks samples in the same order."""
        return replace(self, meta_classifier=self.meta_classifier.simplify_for_ranking())


def _build_preprocessing(entry: DescriptorConfig, config: Config) -> PreprocessingPipeline:
    steps = config.preprocess if entry.preprocess is None else entry.preprocess
    return PreprocessingPipeline(config.max_side, steps, segmenter=config.segmenter)


def _build_encoder_specs(entry: DescriptorConfig, config: Config) -> tuple[EncoderSpec, ...]:
    """Return one encoder spec per patch side δ, or a single spec for a descriptor that takes no δ."""
    descriptor = entry.descriptor
    if descriptor.reads_table:
        return (EncoderSpec((FeatureSpec(PreprocessingPipeline(), descriptor),), TabularEncoding(), 0, config.seed),)
    encoding = entry.encoding or config.encoding
    if encoding.accepts_descriptor(descriptor):
        descriptor, encoding = encoding.bind_descriptor(descriptor)
    else:
        encoding = Pooled(statistics=("mean",), compress="sqrt" if descriptor.is_skewed else "none")

    preprocessing = _build_preprocessing(entry, config)
    if isinstance(descriptor, PatchDescriptor):
        deltas = entry.delta or config.delta
        feature_specs = [FeatureSpec(preprocessing, descriptor, config.sampling, delta) for delta in deltas]
    else:
        feature_specs = [FeatureSpec(preprocessing, descriptor)]
    codebook_size = (entry.K or config.K) if encoding.has_codebook else 0
    is_augmented = entry.augment is None
    return tuple(EncoderSpec((spec,), encoding, codebook_size, config.seed, is_augmented) for spec in feature_specs)


@singledispatch
def build_branch(
    descriptor: Descriptor, entry: DescriptorConfig, config: Config, training_views: Views, test_views: Views
) -> PipelineBranch:
    """Build the branch of one `entry` of `config.descriptor`, by dispatch on the type of its `descriptor`.

    The default is a `BagBranch`, which is the only kind of branch that early fusion merges.
    """
    classifier = entry.classifier or config.classifier.get_base_classifier()
    trainer = ClassifierTrainer(classifier, config.balance, len(test_views))
    return BagBranch(_build_encoder_specs(entry, config), trainer, training_views, test_views)


@build_branch.register(Finetune)
def _build_network_branch(
    descriptor: Finetune, entry: DescriptorConfig, config: Config, training_views: Views, test_views: Views
) -> PipelineBranch:
    """A network augments its own input, so it ignores the config's views."""
    is_augmented = entry.augment is None
    if not is_augmented:
        descriptor = descriptor.model_copy(update={"cached_views": 1})
    spec = FeatureSpec(_build_preprocessing(entry, config), descriptor)
    return NetworkBranch(TrainingJob(descriptor, spec, config.balance != "none", is_augmented))


@build_branch.register(Scores)
def _build_score_branch(
    descriptor: Scores, entry: DescriptorConfig, config: Config, training_views: Views, test_views: Views
) -> PipelineBranch:
    return ScoreBranch(FeatureSpec(PreprocessingPipeline(), descriptor))


def _fuse_early(branches: Sequence[BagBranch]) -> BagBranch:
    """Merge `branches` into one branch. Encoders with the same patches and encoding merge, and share one codebook."""
    merged_specs: dict[object, EncoderSpec] = {}
    for branch in branches:
        for spec in branch.encoder_specs:
            layout_key = spec.features[0].get_patch_layout_key()
            key = layout_key, spec.encoding.get_cache_key(), spec.codebook_size, spec.is_augmented
            earlier_features = merged_specs[key].features if key in merged_specs else ()
            merged_specs[key] = replace(spec, features=earlier_features + spec.features)
    return replace(branches[0], encoder_specs=tuple(merged_specs.values()))


def _build_branches(
    config: Config, training_views: Views, test_views: Views
) -> tuple[list[PipelineBranch], list[list[Descriptor]]]:
    """Return the branches of `config.descriptor`, and the descriptors of each branch."""
    branches: list[PipelineBranch] = []
    descriptors = []
    for entries in config.get_branches():
        fused_branches, fused_descriptors = [], []
        for entry in entries:
            branch = build_branch(entry.descriptor, entry, config, training_views, test_views)
            if config.fusion == "early" and isinstance(branch, BagBranch):
                fused_branches.append(branch)
                fused_descriptors.append(entry.descriptor)
            else:
                branches.append(branch)
                descriptors.append([entry.descriptor])
        if fused_branches:
            branches.append(_fuse_early(fused_branches))
            descriptors.append(fused_descriptors)
    return branches, descriptors


def build_pipeline(config: Config) -> Pipeline:
    """Build the pipeline of `config`. In the returned `Pipeline.config`, each network's checkpoint is resolved."""
    config = config.resolve_checkpoints()
    augmented_count = config.views if config.augment else 0
    training_views = (None, *(AugmentationSpec(config.augment, config.seed, index) for index in range(augmented_count)))
    test_views = training_views if config.average_views else training_views[:1]

    branches, descriptors = _build_branches(config, training_views, test_views)
    has_only_scores = len(branches) == 1 and isinstance(branches[0], ScoreBranch)
    stacking_class = ThresholdClassifier if has_only_scores else StackingClassifier
    stacking = stacking_class(tuple(branches), config.balance, config.threshold, config.seed)
    if not isinstance(config.classifier, MetaClassifierConfig):
        return Pipeline(tuple(branches), stacking, config, training_views, test_views)

    rule_branch = None
    if rule_descriptor := config.classifier.get_rule_descriptor(descriptors):
        feature_spec = FeatureSpec(PreprocessingPipeline(config.max_side, segmenter=config.segmenter), rule_descriptor)
        encoder_spec = EncoderSpec((feature_spec,), IdentityEncoding(), 0, config.seed, is_augmented=False)
        rule_branch = BagBranch((encoder_spec,), trainer=None)
        branches.append(rule_branch)
    meta_classifier = config.classifier.create_meta_classifier(stacking, descriptors, rule_branch)
    return Pipeline(tuple(branches), meta_classifier, config, training_views, test_views)
