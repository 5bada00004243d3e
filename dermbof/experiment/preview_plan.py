"""Select the images and the feature specs that `preview` shows. Only the tables are read, not the images."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from dermbof.config.loader import RawConfig
from dermbof.core.errors import InputError, format_suggestion, format_truncated_list
from dermbof.core.hashing import hash_values
from dermbof.core.messages import Message
from dermbof.datasets.decoding.image import may_need_bit_depth
from dermbof.datasets.records import Dataset, Record
from dermbof.experiment.cohort import Cohort
from dermbof.experiment.plan import CohortPlan, ExperimentPlan
from dermbof.experiment.preparation import create_cohort
from dermbof.features.bit_depth import assign_bit_depths
from dermbof.features.specs import FeatureSpec, deduplicate_specs
from dermbof.features.tabular import read_tabular_features
from dermbof.parallel.executor import Executor
from dermbof.preprocess.augmentation import AugmentationSpec
from dermbof.preprocess.pipeline import PreprocessingPipeline

MAX_DATASET_COUNT = 3
MAX_SPEC_COUNT = 12
"""The limit on the combinations of preprocessing, sampling and descriptor that are shown for one data set."""


@dataclass(frozen=True)
class PreviewImage:
    """An image to show, with its class, and the encoded values of its `columns` descriptors by feature name."""

    record: Record
    class_name: str
    column_features: dict[str, float]


@dataclass(frozen=True)
class PreviewVariant:
    """One preprocessing pipeline, with the `augmentations` and the feature `specs` that a run combines with it."""

    preprocessing: PreprocessingPipeline
    augmentations: list[AugmentationSpec]
    specs: list[FeatureSpec]


@dataclass(frozen=True)
class DatasetPreview:
    """What to show of one data set and target.

    Attributes
    ----------
    settings : dict of str to str
        The swept values of `dataset` and `target`.
    dataset : Dataset
    image_count : int
        The number of images from which `images` are drawn.
    images : list of PreviewImage
    variants : list of PreviewVariant
    omitted_specs : list of FeatureSpec
        The specs beyond `MAX_SPEC_COUNT`.
    notes : list of Message
    """

    settings: dict[str, str]
    dataset: Dataset
    image_count: int
    images: list[PreviewImage]
    variants: list[PreviewVariant]
    omitted_specs: list[FeatureSpec]
    notes: list[Message]


def _select_rows(cohort: Cohort, image_count: int, image_ids: Sequence[str]) -> list[int]:
    """Return the rows of `image_ids`, and then rows of each class in turn until there are `image_count`.

    Within a class, the rows are ranked by a hash of the seed and the id, so data sets with equal ids get equal samples.
    """
    row_by_id = {record.id: row for row, record in enumerate(cohort.samples.records)}
    named_rows = [row_by_id[image_id] for image_id in dict.fromkeys(image_ids) if image_id in row_by_id]
    rows_by_class = defaultdict(list)
    for image_id in sorted(row_by_id, key=lambda image_id: hash_values(cohort.config.seed, image_id)):
        rows_by_class[cohort.samples.y[row_by_id[image_id]]].append(row_by_id[image_id])
    interleaved_rows = chain.from_iterable(zip_longest(*(rows_by_class[y] for y in sorted(rows_by_class))))
    rows = dict.fromkeys([*named_rows, *(row for row in interleaved_rows if row is not None)])
    return list(rows)[: max(image_count, len(named_rows))]


def _select_specs(specs: Sequence[FeatureSpec]) -> list[FeatureSpec]:
    """Select up to `MAX_SPEC_COUNT` of `specs`, in their order.

    The first points of a grid differ in its last key only, so each choice is the spec that adds the most components.
    """
    components = {
        spec.key: {
            spec.preprocessing.get_cache_key(),
            spec.descriptor.get_cache_key(),
            hash_values(spec.sampling and spec.sampling.get_cache_key(), spec.delta),
        }
        for spec in specs
    }
    shown_components: set[str] = set()
    while components and len(specs) - len(components) < MAX_SPEC_COUNT:
        shown_components |= components.pop(max(components, key=lambda key: len(components[key] - shown_components)))
    return [spec for spec in specs if spec.key not in components]


def _group_variants(specs: Iterable[FeatureSpec], augmented_specs: Iterable[FeatureSpec]) -> list[PreviewVariant]:
    variants: dict[str, PreviewVariant] = {}
    for spec in specs:
        key = spec.preprocessing.get_cache_key()
        variants.setdefault(key, PreviewVariant(spec.preprocessing, [], [])).specs.append(spec)
    for spec in augmented_specs:
        variant = variants.get(replace(spec.preprocessing, augmentation=None).get_cache_key())
        augmentation = spec.preprocessing.augmentation
        if variant and augmentation and augmentation not in variant.augmentations:
            variant.augmentations.append(augmentation)
    return list(variants.values())


def _plan_dataset(
    executor: Executor, cohort_plans: Sequence[CohortPlan], cohort: Cohort, rows: Sequence[int]
) -> DatasetPreview:
    records = cohort.samples.records
    notes = list(cohort.notes)
    if cohort.dataset.errors:
        errors = format_truncated_list(cohort.dataset.errors, 3)
        notes.append(Message.warning(f"a run would stop at these errors in the data set: {errors}"))
    # An unstated bit depth is inferred from all images, so only then are other files opened.
    if any(not records[row].bit_depth and may_need_bit_depth(records[row].image) for row in rows):
        records, bit_depth_notes = assign_bit_depths(executor, records)
        notes += bit_depth_notes

    specs = deduplicate_specs(spec for plan in cohort_plans for spec in plan.get_feature_specs())
    tables = [read_tabular_features(spec.descriptor, records) for spec in specs if spec.descriptor.reads_table]
    images = []
    for row in rows:
        column_features: dict[str, float] = {}
        for table in tables:
            column_features |= zip(table.schema.get_feature_names(), table.values[row].tolist(), strict=True)
        images.append(PreviewImage(records[row], cohort.samples.classes.names[cohort.samples.y[row]], column_features))

    image_specs = [spec for spec in specs if not spec.descriptor.reads_table and not spec.preprocessing.augmentation]
    shown_specs = _select_specs(image_specs)
    shown_keys = {spec.key for spec in shown_specs}
    variants = _group_variants(shown_specs, (spec for spec in specs if spec.preprocessing.augmentation))
    swept_values = cohort_plans[0].configurations[0].swept_values
    return DatasetPreview(
        settings={key: value for key, value in swept_values.items() if key.startswith(("dataset", "target"))},
        dataset=cohort.dataset,
        image_count=len(records),
        images=images,
        variants=variants or [PreviewVariant(PreprocessingPipeline(cohort.config.max_side), [], [])],
        omitted_specs=[spec for spec in image_specs if spec.key not in shown_keys],
        notes=notes,
    )


def _check_image_ids(cohorts: Sequence[Cohort], image_ids: Iterable[str]) -> None:
    known_ids = dict.fromkeys(record.id for cohort in cohorts for record in cohort.samples.records)
    for image_id in image_ids:
        if image_id in known_ids:
            continue
        if reason := cohorts[0].excluded.get(image_id):
            raise InputError(f"--id {image_id}: the image is excluded from the experiment: {reason}")
        raise InputError(f"--id {image_id}: no image has this id. {format_suggestion(image_id, known_ids)}")


def plan_preview(
    raw_config: RawConfig, executor: Executor, image_count: int, image_ids: Sequence[str]
) -> tuple[list[DatasetPreview], int]:
    """Select the images and the variants of a config, of its sweep, and of the candidates of `tune`.

    Parameters
    ----------
    raw_config : RawConfig
    executor : Executor
    image_count : int
        The number of images per data set, which is raised to the number of `image_ids`.
    image_ids : sequence of str
        Images that must be shown.

    Returns
    -------
    previews : list of DatasetPreview
        One item per distinct data set and target, up to `MAX_DATASET_COUNT`.
    omitted_dataset_count : int

    Raises
    ------
    InputError
        If the config or a table is invalid, or an id is unknown.
    """
    plans_by_dataset = defaultdict(list)
    for plan in ExperimentPlan(raw_config).cohort_plans:
        plans_by_dataset[hash_values(plan.config.model_dump(mode="json", include={"dataset", "target"}))].append(plan)
    plan_groups = list(plans_by_dataset.values())[:MAX_DATASET_COUNT]
    cohorts = [create_cohort(plans[0].config, plans[0].dataset) for plans in plan_groups]
    _check_image_ids(cohorts, image_ids)
    previews = [
        _plan_dataset(executor, plans, cohort, _select_rows(cohort, image_count, image_ids))
        for plans, cohort in zip(plan_groups, cohorts, strict=True)
    ]
    return previews, len(plans_by_dataset) - len(previews)
