"""`predict`: apply a saved model to unlabelled images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dermbof.commands.batch import NO_MASK, BatchProcessor, ImageResult, hash_dataset_files, sanitize_file_name
from dermbof.core.errors import InputError, format_multiline_list
from dermbof.core.hashing import hash_values
from dermbof.core.messages import Message, log_messages
from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.loading import load_input_images
from dermbof.datasets.records import FALLBACK_MASK, WHOLE_IMAGE, Dataset
from dermbof.features.extraction import ExtractionResult, FeatureExtractor
from dermbof.features.image_errors import raise_on_image_errors
from dermbof.features.image_regions import Tile, UnmaskedImage
from dermbof.features.tabular import TabularFeatures
from dermbof.io.csv_files import format_csv
from dermbof.io.output_directory import OutputDirectory
from dermbof.io.overwrite_policy import OverwritePolicy
from dermbof.io.serialization import Array
from dermbof.models.branch import InMemoryBags
from dermbof.models.distribution_shift import ShiftTestResult, run_shift_test, select_shift_test_indices
from dermbof.models.fitted import FittedPipeline
from dermbof.models.novelty import StandardizedFeatures, compute_novelty
from dermbof.models.tabular_inputs import read_model_tabular_features, requires_metadata_columns
from dermbof.models.tiles import PatternMap, load_lesion_for_tiling, select_image_regions
from dermbof.parallel.executor import Executor
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.report import RESEARCH_ONLY
from dermbof.report.display_names import strip_directories
from dermbof.report.prediction_cases import (
    Case,
    TopCases,
    add_structures,
    create_case_without_lesion,
    draw_lesion_case,
    draw_pattern_case,
)
from dermbof.report.prediction_report import render_prediction_report
from dermbof.report.submission import Submission
from dermbof.report.tables import build_score_columns

PREDICTIONS_FILE = "predictions.csv"
SUBMISSION_FILE = "submission.csv"
REPORT_FILE = "cases.html"


@dataclass(frozen=True)
class PredictionInputs:
    """The images to predict, their tabular features by `FeatureSpec.key`, and the warnings from reading the tables."""

    dataset: Dataset
    tables: dict[str, TabularFeatures]
    warnings: list[Message]

    @classmethod
    def from_paths(
        cls, model: FittedPipeline, paths: Sequence[Path], mask_directory: Path | None, feature_table: Path | None
    ) -> "PredictionInputs":
        """List the images at `paths`, and read the table columns that `model` uses.

        `feature_table` is the file of --columns, with the input columns that came from a separate file in training.
        """
        dataset = load_input_images(paths, mask_directory, requires_metadata_columns(model, feature_table))
        return cls.from_dataset(model, dataset, feature_table)

    @classmethod
    def from_dataset(cls, model: FittedPipeline, dataset: Dataset, feature_table: Path | None) -> "PredictionInputs":
        """Read the table columns that `model` uses for the records of `dataset`, which keep their order."""
        dataset = model.apply_training_settings(dataset)
        if not dataset.records:
            raise InputError(format_multiline_list("No image can be used", dataset.errors))
        return cls(dataset, *read_model_tabular_features(model, dataset.records, feature_table))


@dataclass(frozen=True)
class PredictOutputOptions:
    """The optional outputs: the report with its explanation images, the report's structures, and `submission.csv`."""

    write_report: bool = True
    show_structures: bool = False
    write_submission: bool = False


class _Payload(NamedTuple):
    """An image's `case` in the report and, if the shift test samples it, its features for each novelty detector."""

    case: Case | None = None
    shift_features: list[Array] | None = None


def _build_reliability_columns(
    model: FittedPipeline, novelty_features: Sequence[StandardizedFeatures], extraction: ExtractionResult
) -> dict[str, Any]:
    """Return the columns `unfamiliar`, `novelty` and `mask`. A model without novelty detectors has only `mask`."""
    if isinstance(extraction.regions[0], UnmaskedImage):
        mask_kind = WHOLE_IMAGE
    elif model.pipeline.get_image_specs():
        mask_kind = extraction.image.get_mask_kind()
    else:  # A model of tabular features does not segment the image.
        mask_kind = extraction.image.record.mask_kind
    if not novelty_features:
        return {"mask": mask_kind}
    novelty = float(np.median(compute_novelty(novelty_features)))
    return {"unfamiliar": int(novelty > 1 or mask_kind == FALLBACK_MASK), "novelty": novelty, "mask": mask_kind}


def _predict_lesion(
    model: FittedPipeline, extraction: ExtractionResult, explain: bool, is_in_shift_test: bool
) -> ImageResult:
    image = extraction.image
    output = model.predict(InMemoryBags(extraction.bags))
    novelty_features = model.compute_novelty_features(InMemoryBags(extraction.bags))
    columns = build_score_columns(model.classes, output) | output.details
    row = {"id": image.record.id} | {name: values[0] for name, values in columns.items()}
    row["called"] = model.classes[int(output.predicted[0])]
    row |= _build_reliability_columns(model, novelty_features, extraction)
    if len(model.classes) == 2:
        row["threshold"] = output.threshold

    case = None
    files = {}
    if explain and (model.pipeline.get_image_specs() or image.has_lesion()):
        preprocessing = PreprocessingPipeline(model.pipeline.config.max_side)
        lesion = extraction.regions[0].extract(image).load_lesion(preprocessing)
        case, jpeg = draw_lesion_case(model, row, lesion, extraction.bags[0])
        files[f"{sanitize_file_name(image.record.id)}_explanation.jpg"] = jpeg
    elif explain:
        case = create_case_without_lesion(row, model.classes)
    shift_features = [features.points for features in novelty_features] if is_in_shift_test else None
    return ImageResult(row, files, _Payload(case, shift_features))


def _predict_tiles(
    model: FittedPipeline, extraction: ExtractionResult, tiles: list[Tile], explain: bool
) -> ImageResult:
    image_id = extraction.image.record.id
    lesion, _ = load_lesion_for_tiling(model, extraction.image)
    tile_labels = model.predict(InMemoryBags(extraction.bags)).predicted
    pattern_map = PatternMap.from_tile_votes(lesion.mask, tiles, tile_labels, len(model.classes))
    pattern = pattern_map.classify_lesion(model.classes)
    area_fractions = pattern_map.area_fractions.tolist()
    row = {"id": image_id, "predicted": pattern, "score": max(area_fractions), "called": pattern}
    row |= {f"share_{name}": fraction for name, fraction in zip(model.classes, area_fractions, strict=True)}
    novelty_features = model.compute_novelty_features(InMemoryBags(extraction.bags))
    row |= _build_reliability_columns(model, novelty_features, extraction)
    if not explain:
        return ImageResult(row)
    case, jpeg = draw_pattern_case(row, lesion, pattern_map, model.classes)
    return ImageResult(row, {f"{sanitize_file_name(image_id)}_patterns.jpg": jpeg}, _Payload(case))


def _predict_image(
    model: FittedPipeline, explain: bool, shift_test_indices: set[int], extraction: ExtractionResult
) -> ImageResult:
    requires_lesion = model.pipeline.get_image_specs() and not isinstance(extraction.regions[0], UnmaskedImage)
    if requires_lesion and not extraction.image.has_lesion():
        row = {"id": extraction.image.record.id, "predicted": None, "score": None, "called": None}
        return ImageResult(row | {"unfamiliar": 1, "novelty": None, "mask": NO_MASK})
    extraction.require_all_bags()
    if tiles := [region for region in extraction.regions if isinstance(region, Tile)]:
        return _predict_tiles(model, extraction, tiles, explain)
    return _predict_lesion(model, extraction, explain, extraction.index in shift_test_indices)


def _add_structures(cases_by_id: dict[str, Case], extraction: ExtractionResult) -> Case:
    image = extraction.image
    case = cases_by_id[image.record.id]
    return add_structures(case, image.load_lesion(PreprocessingPipeline())) if image.has_lesion() else case


class PredictionRun:
    """The application of a model to a batch of images. The work is done by consuming `iterate_files`.

    Attributes
    ----------
    batch : BatchProcessor
        Holds the rows of `predictions.csv`, and the errors.
    """

    def __init__(
        self, model: FittedPipeline, inputs: PredictionInputs, executor: Executor, options: PredictOutputOptions
    ) -> None:
        self._model = model
        self._inputs = inputs
        self._executor = executor
        self._options = options
        self._top_cases = TopCases()
        self._shift_features: list[list[Array]] = []

        log_messages((*model.warnings, *inputs.warnings))
        records = inputs.dataset.records
        tabular_bags = [
            {key: table.get_bag(index) for key, table in inputs.tables.items()} for index in range(len(records))
        ]
        extractor = FeatureExtractor(
            model.get_required_specs(), get_regions=partial(select_image_regions, model), precomputed_bags=tabular_bags
        )
        groups = find_connected_groups([record.group_keys for record in records])
        shift_test_indices = set(select_shift_test_indices(groups).tolist())
        predict_image = partial(_predict_image, model, options.write_report, shift_test_indices)
        self.batch = BatchProcessor(executor, "predictions", inputs.dataset, predict_image, extractor)

    def _collect_payload(self, payload: _Payload) -> None:
        if payload.case:
            self._top_cases.add_case(payload.case)
        if payload.shift_features:
            self._shift_features.append(payload.shift_features)

    def _test_distribution_shift(self) -> ShiftTestResult | None:
        """Test the processed images against the training images, and log the result if a test is possible."""
        detectors = [detector for detector, _ in self._model.get_novelty_detectors()]
        points_per_detector = map(np.vstack, zip(*self._shift_features, strict=True))
        shift = run_shift_test(list(map(StandardizedFeatures, detectors, points_per_detector)))
        if shift:
            log_messages([shift.format_message()])
        return shift

    def _render_report(self, shift: ShiftTestResult | None) -> bytes:
        dataset = self._inputs.dataset
        cases = self._top_cases.cases
        if self._options.show_structures:  # A second pass, which runs the detectors on the shown cases only.
            records_by_id = {record.id: record for record in self.batch.records}
            cases_by_id = {case.row["id"]: case for case in cases}
            records = [records_by_id[image_id] for image_id in cases_by_id]
            results = FeatureExtractor().run(
                self._executor, "structures", records, partial(_add_structures, cases_by_id)
            )
            cases = raise_on_image_errors(results)
        unscored_lines = [f"{row['id']}: no lesion was found" for row in self.batch.rows if row["mask"] == NO_MASK]
        exclusion_lines = [f"{name}: {reason}" for name, reason in dataset.excluded.items()]
        unscored_lines += strip_directories([*map(str, self.batch.errors), *exclusion_lines])
        notes = [*self._model.warnings, *self._inputs.warnings, *self.batch.describe_fallback_masks()]
        if shift:
            notes.append(shift.format_message())
        return render_prediction_report(self._model, self.batch.rows, cases, unscored_lines, notes)

    def iterate_files(self, submission: Submission | None = None) -> Iterator[tuple[str, bytes | Iterable[str]]]:
        """Predict the images, test them for distribution shift, and yield the name and content of each output file."""
        yield from self.batch.iterate_files(PREDICTIONS_FILE, self._collect_payload)
        shift = self._test_distribution_shift()
        if shift:
            shift_row = {"images": shift.image_count, "p": shift.p_value, "shifted": int(shift.is_significant())}
            yield "batch.csv", format_csv([shift_row])
        if submission:
            yield SUBMISSION_FILE, submission.format_lines(self.batch.rows)
        if self._options.write_report:
            yield REPORT_FILE, self._render_report(shift)
        yield "RESEARCH-ONLY.txt", [RESEARCH_ONLY, "\n"]


def predict_images(model: FittedPipeline, inputs: PredictionInputs, executor: Executor) -> BatchProcessor:
    """Predict `inputs` without drawing or writing anything, and return the completed batch."""
    run = PredictionRun(model, inputs, executor, PredictOutputOptions(write_report=False))
    list(run.iterate_files())
    return run.batch


def predict_and_save(
    model: FittedPipeline,
    inputs: PredictionInputs,
    executor: Executor,
    output_directory: Path,
    overwrite_policy: OverwritePolicy,
    options: PredictOutputOptions,
) -> BatchProcessor:
    """Predict `inputs`, write the files that `options` select, and return the completed batch.

    Raises
    ------
    InputError
        Before any image is decoded, if the files cannot be written, or if a submission is requested and the classes of
        `model` do not match the challenge's.
    """
    submission = Submission.from_model(model) if options.write_submission else None
    table_keys = [table.key for table in inputs.tables.values()]
    identity = hash_values(model.compute_digest(), hash_dataset_files(inputs.dataset), *table_keys)
    overwrite_policy = overwrite_policy.with_inputs(inputs.dataset.list_files())
    output = OutputDirectory(output_directory, identity, overwrite_policy, append=True)
    file_names = [PREDICTIONS_FILE]
    if submission:
        file_names.append(SUBMISSION_FILE)
    if options.write_report:
        file_names.append(REPORT_FILE)
    output.check_conflicts(file_names)
    run = PredictionRun(model, inputs, executor, options)
    output.write_files(run.iterate_files(submission))
    return run.batch
