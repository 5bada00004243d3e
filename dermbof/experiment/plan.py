"""Expand a config into its distinct configurations, and group those that share samples and splits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dermbof.config.grid import MAX_GRID_POINTS, expand_grid, get_dotted_value, list_grid_points
from dermbof.config.loader import RawConfig, resolve_defaults
from dermbof.config.schema import Config
from dermbof.core.component import format_config_value
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_values
from dermbof.datasets.records import Dataset
from dermbof.experiment.cohort import Cohort, compute_cohort_key
from dermbof.experiment.external_scores import add_external_scores
from dermbof.experiment.preflight import TrainingSizes, check_search
from dermbof.experiment.preparation import build_cohort, load_configured_dataset
from dermbof.features.specs import FeatureSpec, deduplicate_specs
from dermbof.model_selection.search import GridSearch, build_grid_search
from dermbof.parallel.executor import Executor
from dermbof.splitters.group_folds import INNER_FOLD_COUNT
from dermbof.splitters.schemes import Split


@dataclass(frozen=True)
class SweepConfiguration:
    """One point of a sweep.

    Attributes
    ----------
    index : int
        The value of the `config` column in the result tables.
    swept_values : dict of str to str
        The value of each swept key, as text.
    search : GridSearch
        The candidates that `tune` selects among. Without `tune`, there is one.
    """

    index: int
    swept_values: dict[str, str]
    search: GridSearch

    @property
    def config(self) -> Config:
        return self.search.config


@dataclass(frozen=True)
class CohortPlan:
    """A data set, and the configurations that use the same samples and splits of it."""

    dataset: Dataset
    configurations: list[SweepConfiguration]

    @property
    def config(self) -> Config:
        """The first configuration's config. All of them agree on the `COHORT_KEYS`."""
        return self.configurations[0].config

    @property
    def searches(self) -> list[GridSearch]:
        return [configuration.search for configuration in self.configurations]

    def get_feature_specs(self) -> list[FeatureSpec]:
        """Return the distinct feature specs of all configurations."""
        return deduplicate_specs(spec for search in self.searches for spec in search.get_feature_specs())

    def build_cohort(self, executor: Executor) -> Cohort:
        """Return the cohort before feature extraction."""
        return build_cohort(executor, self.config, self.dataset)


class CheckedCohort(NamedTuple):
    """A cohort with its tabular features, its `splits`, and the `errors` of its invalid configurations by index."""

    cohort: Cohort
    splits: list[Split]
    errors: dict[int, str]


def _expand_configurations(raw_config: RawConfig) -> list[SweepConfiguration]:
    """Return the points of the sweep, omitting those that are equivalent to an earlier one."""
    sweep_points = list_grid_points(raw_config.get("sweep"), "sweep")
    if len(sweep_points) * len(list_grid_points(raw_config.get("tune"), "tune")) > MAX_GRID_POINTS:
        raise InputError(f"sweep and tune together have more than the limit of {MAX_GRID_POINTS:,} rows")
    swept_keys = list(dict.fromkeys(key for point in sweep_points for key in point))
    configurations: dict[tuple[str, str, str | None], SweepConfiguration] = {}
    for point, point_raw_config, config in expand_grid(raw_config, "sweep"):
        search = build_grid_search(point_raw_config, config)
        # `sweep` can list several grids. A swept key that this point does not set is shown with its effective value.
        resolved_config = config.model_dump(mode="json") if len(point) < len(swept_keys) else {}
        swept_values = {}
        for key in swept_keys:
            value = point[key] if key in point else get_dotted_value(key, point_raw_config, resolved_config)
            swept_values[key] = format_config_value(value)
        identity = search.key, compute_cohort_key(config), config.name
        configurations.setdefault(identity, SweepConfiguration(len(configurations), swept_values, search))
    return list(configurations.values())


def _group_by_cohort(configurations: Sequence[SweepConfiguration]) -> list[CohortPlan]:
    """Group `configurations` by cohort key. A data set that several cohorts share is loaded once."""
    configurations_by_key = defaultdict(list)
    for configuration in configurations:
        configurations_by_key[compute_cohort_key(configuration.config)].append(configuration)
    datasets: dict[str, Dataset] = {}
    cohort_plans = []
    for cohort_configurations in configurations_by_key.values():
        config = cohort_configurations[0].config
        dataset_key = hash_values([source.model_dump() for source in config.dataset], config.validation.to_config())
        if dataset_key not in datasets:
            datasets[dataset_key] = load_configured_dataset(config)
        cohort_plans.append(CohortPlan(datasets[dataset_key], cohort_configurations))
    return cohort_plans


class ExperimentPlan:
    """The sweep points of a config, grouped by cohort. The constructor reads the tables, but opens no image.

    Attributes
    ----------
    configurations : list of SweepConfiguration
    raw_config : RawConfig
        The config with its defaults filled in.
    cohort_plans : list of CohortPlan
    """

    def __init__(self, raw_config: RawConfig) -> None:
        self.configurations = _expand_configurations(raw_config)
        self.raw_config = resolve_defaults(raw_config, self.configurations[0].config)
        self.cohort_plans = _group_by_cohort(self.configurations)

    def check_cohort(self, cohort_plan: CohortPlan, cohort: Cohort) -> CheckedCohort:
        """Split `cohort`, and run `check_search` for each configuration of `cohort_plan`.

        Raises
        ------
        InputError
            If the cohort cannot be split, or if no configuration of the whole plan can run.
        """
        splits = cohort.create_splits()
        sizes = TrainingSizes.from_training_sets(cohort.samples, [split.balanced_train for split in splits])
        errors = {}
        for configuration in cohort_plan.configurations:
            try:
                cohort = add_external_scores(cohort, configuration.search, splits)
                cohort = check_search(cohort, configuration.search, sizes)
            except InputError as error:
                errors[configuration.index] = str(error)
        if len(errors) == len(self.configurations):
            raise InputError(errors[0])
        return CheckedCohort(cohort, splits, errors)

    def count_work(self, executor: Executor) -> dict[str, int]:
        """Count the images, folds, feature sets, codebooks and fits of a run with an empty cache."""
        totals: dict[str, int] = defaultdict(int, rows=len(self.configurations))
        for cohort_plan in self.cohort_plans:
            cohort, splits, _ = self.check_cohort(cohort_plan, cohort_plan.build_cohort(executor))
            searches = cohort_plan.searches
            tuned_searches = [search for search in searches if search.is_tuned()]
            encoder_keys = {spec.key for search in searches for spec in search.get_encoder_specs()}
            inner_encoder_keys = {spec.key for search in tuned_searches for spec in search.get_encoder_specs()}
            inner_fit_count = sum(len(search.candidates) for search in tuned_searches)
            totals["images"] += len(cohort.samples.records)
            totals["folds"] += len(splits)
            totals["feature sets"] += len(cohort_plan.get_feature_specs())
            totals["codebooks"] += len(splits) * (len(encoder_keys) + INNER_FOLD_COUNT * len(inner_encoder_keys))
            totals["classifier fits"] += len(splits) * (len(searches) + INNER_FOLD_COUNT * inner_fit_count)
        return dict(totals)
