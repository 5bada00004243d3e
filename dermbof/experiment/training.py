"""Fit one model on a data set, or on the training split of a holdout."""

from dataclasses import replace

import numpy as np

from dermbof.config.loader import RawConfig, validate_config
from dermbof.core.messages import Message, logger
from dermbof.datasets.config import FULL_IMAGE_MASK
from dermbof.experiment.cohort import Cohort
from dermbof.experiment.dataset_summary import log_dataset_summary
from dermbof.experiment.plan import ExperimentPlan
from dermbof.experiment.preflight import TrainingSizes, check_search
from dermbof.experiment.preparation import prepare_samples
from dermbof.experiment.protocol import get_baseline_features, select_baseline_threshold
from dermbof.experiment.results import ConfigurationResult
from dermbof.experiment.runner import run_experiment
from dermbof.experiment.training_overlap import create_training_keys
from dermbof.features.bit_depth import get_common_bit_depth
from dermbof.features.samples import SampleTable
from dermbof.model_selection.cross_validation import EncoderTask, fit_encoders
from dermbof.model_selection.network_schedule import PlannedFit, log_training_estimate
from dermbof.model_selection.search import GridSearch
from dermbof.models.baselines import BaselineClassifier
from dermbof.models.encoder_cache import EncoderCache
from dermbof.models.fitted import FittedPipeline, ModelState
from dermbof.models.fitting import fit_pipeline
from dermbof.models.novelty import APPEARANCE_SPEC, NoveltyDetector, compute_mean_features
from dermbof.models.persistence import check_file_names
from dermbof.models.pipeline import Pipeline
from dermbof.models.plugin_checks import create_plugin_checks
from dermbof.models.training_hashes import PERCEPTUAL_HASH_SPEC, TrainingImageHashes
from dermbof.models.validation_summary import ValidationSummary
from dermbof.parallel.executor import Executor
from dermbof.splitters.schemes import Holdout, Validation
from dermbof.stacking.branch import TrainingIndices


def _fit_baselines(cohort: Cohort) -> dict[str, BaselineClassifier]:
    samples = cohort.samples
    if not np.bincount(samples.y, minlength=len(samples.classes.names)).all():
        return {}  # A model can be adapted to images that lack some of its classes.
    threshold = select_baseline_threshold(cohort, [samples.get_all_indices()])
    return {
        name: BaselineClassifier.fit(x, samples.y, samples.groups, threshold, cohort.config.seed)
        for name, x in get_baseline_features(samples).items()
    }


def attach_training_metadata(state: ModelState, pipeline: Pipeline, cohort: Cohort) -> ModelState:
    """Return `state` with the metadata of `cohort` that is needed to compare new images with the training images.

    Perceptual hashes and key digests are added to those of earlier training sets. The baselines, the bit depth and the
    novelty detectors are replaced.
    """
    samples = cohort.samples
    state = replace(
        state,
        baselines=_fit_baselines(cohort),
        training_hashes=TrainingImageHashes.from_samples(samples, state.training_hashes),
        training_keys=(*state.training_keys, create_training_keys(samples)),
        bit_depth=get_common_bit_depth(samples.records),
    )
    if not pipeline.get_image_specs():
        return state
    feature_detector, appearance_detector = (
        NoveltyDetector.fit(compute_mean_features(samples, specs), samples.groups, pipeline.config.seed)
        if specs
        else None
        for specs in (pipeline.get_novelty_specs(), [APPEARANCE_SPEC])
    )
    return replace(state, feature_novelty_detector=feature_detector, appearance_novelty_detector=appearance_detector)


def _compute_tile_side(samples: SampleTable, max_side: int) -> int:
    """Return the median side length if all images are tiles, and otherwise 0."""
    if any(record.mask != FULL_IMAGE_MASK for record in samples.records):
        return 0
    return int(np.median([min(metadata.width, metadata.height, max_side) for metadata in samples.metadata]))


def _run_validation(raw_config: RawConfig, validation: Validation, executor: Executor) -> ConfigurationResult:
    """Run the config's validation with `train_fraction` set to 1, since the saved model uses all training images."""
    raw_config = {key: value for key, value in raw_config.items() if key not in ("subgroups", "permutations")}
    if validation.train_fraction < 1:
        raw_config["validation"] = raw_config["validation"] | {"train_fraction": 1}
    [result] = run_experiment(raw_config, executor, is_sweep=False).results
    return result


def _summarize_validation(result: ConfigurationResult, training_image_count: int) -> ValidationSummary:
    validation = result.configuration.config.validation
    final_fit = f"The model was then fitted on all {training_image_count} images."
    if isinstance(validation, Holdout):
        final_fit = f"The model was fitted on the {training_image_count} training images only."
    description = f"{validation.describe_method(result.protocol.splits)} {final_fit}"
    return ValidationSummary.from_metrics(result.metrics, len(result.protocol.test_indices), description)


def _exclude_test_split(cohort: Cohort) -> Cohort:
    """Exclude the test split if `validation` is a holdout. Otherwise, warn if the data set defines a test split."""
    image_count = len(cohort.samples.records)
    if isinstance(cohort.config.validation, Holdout):
        test_mask = cohort.compute_test_mask()
        note = Message(
            f"The model is fitted on the {image_count - test_mask.sum()} images of the training split, and not on the "
            f"{test_mask.sum()} of the test split."
        )
        reasons = ["it is in the holdout's test split" if is_test else None for is_test in test_mask]
        return cohort.exclude_rows(reasons).with_notes([note])
    if test_count := sum(map(Holdout().is_test_only, cohort.samples.column_values)):
        warning = Message.warning(
            f"the model is fitted on all {image_count} images, including {test_count} of the test split, so it "
            "cannot be evaluated on those. To fit on the training split, add --set validation=holdout."
        )
        return cohort.with_notes([warning])
    return cohort


def _check_storable(search: GridSearch, class_count: int) -> None:
    for candidate in search.candidates:
        check_file_names(candidate.config)
        for classifier in candidate.get_classifiers():
            classifier.check_storable(class_count)


def _fit_best_candidate(executor: Executor, cohort: Cohort, search: GridSearch) -> FittedPipeline:
    """Select the best candidate of `search`, and fit it on all samples of `cohort`."""
    samples = cohort.samples
    all_indices = samples.get_all_indices()
    encoders = EncoderCache(samples)
    log_training_estimate(executor, samples, [PlannedFit(search, len(all_indices), 0)])
    best_index = search.select_best_candidate(encoders, all_indices)
    for key, value in search.candidate_parameters[best_index].items():
        logger.info(f"Tuned {key}: {value}")
    pipeline = search.candidates[best_index]
    fit_encoders(executor, samples, [EncoderTask(spec, all_indices) for spec in pipeline.get_encoder_specs()])
    return fit_pipeline(encoders, pipeline, TrainingIndices.from_indices(all_indices))


def train_model(
    raw_config: RawConfig, executor: Executor, check_storable: bool = False, validate: bool = False
) -> FittedPipeline:
    """Fit the pipeline of `raw_config` on all its images, or on the training split of a holdout.

    Parameters
    ----------
    raw_config : RawConfig
        Its `tune` grid is searched, and its `sweep` is ignored.
    executor : Executor
    check_storable : bool
        Whether to raise InputError, before any image is read, for a model that could not be saved.
    validate : bool
        Whether to also run the config's validation, and store its metrics in the model.
    """
    if raw_config.get("sweep"):
        logger.info("The config's 'sweep' is ignored. Use --set, or 'tune', to choose its values.")
    training_config = {key: value for key, value in raw_config.items() if key not in ("sweep", "subgroups")}
    validation = validate_config(training_config).validation
    if validation.train_fraction < 1:
        logger.warning("'train' does not apply validation.train_fraction, and nor does --validate.")
    if not isinstance(validation, Holdout) or validation.get_test_datasets():
        training_config.pop("validation", None)  # Every image of `dataset` is for training.
    [cohort_plan] = ExperimentPlan(training_config).cohort_plans
    [search] = cohort_plan.searches
    for candidate in search.candidates:
        candidate.reject_external_scores("train")

    cohort = _exclude_test_split(cohort_plan.build_cohort(executor))
    sizes = TrainingSizes.from_training_sets(cohort.samples, [cohort.samples.get_all_indices()])
    cohort = check_search(cohort, search, sizes)
    if check_storable:
        _check_storable(search, len(cohort.samples.classes.names))
    validation_result = _run_validation(raw_config, validation, executor) if validate else None

    specs = [*search.get_feature_specs(), PERCEPTUAL_HASH_SPEC]
    if any(candidate.get_image_specs() for candidate in search.candidates):
        specs.append(APPEARANCE_SPEC)
    cohort = prepare_samples(executor, cohort, specs, [search])
    samples = cohort.samples
    samples.require_bags(specs)
    log_dataset_summary(cohort)

    model = _fit_best_candidate(executor, cohort, search)
    pipeline = model.pipeline
    state = replace(
        model.state,
        tile_side=_compute_tile_side(samples, pipeline.config.max_side),
        schemas=[samples.tabular_features[spec.key].schema for spec in pipeline.get_tabular_specs()],
        plugin_checks=create_plugin_checks(pipeline, model.first_fits.values()),
    )
    if validation_result:
        state = replace(state, validation_summary=_summarize_validation(validation_result, len(samples.records)))
    return FittedPipeline(pipeline, attach_training_metadata(state, pipeline, cohort))
