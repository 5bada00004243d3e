"""Select a study's data sets, run a shipped config on them, and summarize the results."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from dermbof.config.loader import load_raw_config
from dermbof.experiment.results import ExperimentResults
from dermbof.experiment.runner import run_experiment
from dermbof.parallel.executor import Executor

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"
DATASET_NAMES = {"ph2": "PH2", "ham": "HAM10000", "isic": "ISIC 2017"}
"""The display name of each data set, by command-line option."""
BEST_CONFIGS = ("best-classic", "best", "finetune")
"""The names of the most accurate configs in configs/, with no network, with frozen ones, and with fine-tuned ones."""
SEED_SWEEP = {"sweep": {"seed": [0, 1, 2]}}


def parse_dataset_arguments(
    description: str | None, required: Sequence[str] = (), parents: Sequence[argparse.ArgumentParser] = ()
) -> dict[str, dict[str, Any]]:
    """Parse the options `--ph2`, `--ham` and `--isic`.

    Parameters
    ----------
    description : str or None
        The text of `--help`.
    required : sequence of str
        The keys of `DATASET_NAMES` whose option is required.
    parents : sequence of ArgumentParser
        Parsers of the study's other options.

    Returns
    -------
    dict
        For each data set on the command line, by display name: the config overrides for its path and fold count.
    """
    parser = argparse.ArgumentParser(description=description, parents=parents)
    for option, name in DATASET_NAMES.items():
        parser.add_argument(f"--{option}", required=option in required, help=f"the {name} directory or table")
    paths = vars(parser.parse_args())
    return {
        name: {"dataset": paths[option], "validation.folds": 5 if option == "ham" else 10}
        for option, name in DATASET_NAMES.items()
        if paths[option]
    }


def run_config(config_name: str, overrides: Mapping[str, Any]) -> ExperimentResults:
    """Run configs/<config_name>.yaml as a sweep, and exit if any of its configurations fails."""
    config = load_raw_config(CONFIG_DIRECTORY / f"{config_name}.yaml", overrides)
    with Executor(quiet=True) as executor:
        experiment = run_experiment(config, executor, is_sweep=True)
    if experiment.failures:
        _, error = experiment.failures[0]
        raise SystemExit(f"{config_name}: {error.reason}")
    return experiment


def compute_mean_metric(experiment: ExperimentResults, metric: str) -> float:
    """Average `metric` over the experiment's configurations."""
    return fmean(result.metrics[metric] for result in experiment.results)
