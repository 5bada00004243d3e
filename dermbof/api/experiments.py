"""The Python functions that run experiments, and train and apply models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dermbof.api.arguments import PathLike, create_executor, describe_value, is_path, require_path
from dermbof.api.frames import load_config, write_keyed_frame
from dermbof.api.images import load_images
from dermbof.api.input_files import InputFiles
from dermbof.api.results import Results
from dermbof.commands.experiment import OutputOptions, run_and_save
from dermbof.commands.models import save_model
from dermbof.commands.predict import PredictionInputs, predict_images
from dermbof.core.component import ensure_list
from dermbof.core.errors import InputError
from dermbof.experiment import training
from dermbof.experiment.runner import run_experiment
from dermbof.io.overwrite_policy import OverwritePolicy, check_writable
from dermbof.models.fitted import FittedPipeline
from dermbof.models.persistence import serialize_config
from dermbof.models.tabular_inputs import requires_metadata_columns

ConfigLike = PathLike | Mapping[str, Any]


def run(
    config: ConfigLike, settings: Mapping[str, Any] | None = None, out: PathLike | None = None, **options: Any
) -> Results:
    """Run a cross-validated experiment, or its sweep if the config has one.

    Parameters
    ----------
    config : path or mapping
        A config file, or its content. `dataset`, `validation.dataset` and a descriptor's `file` can be data frames.
    settings : mapping, optional
        Overrides by dotted key, as for --set.
    out : path, optional
        The results directory. Without it, no result files are written.
    **options
        `overwrite`, `cache`, `cache_limit`, `jobs`, `backend`, `device`, `scheduler` and `quiet`, as on the command
        line. `jobs` and `backend` default to those of an enclosing `joblib.parallel_config`.

    Returns
    -------
    Results

    Raises
    ------
    InputError
        If the config or the data is invalid.
    """
    overwrite_policy = OverwritePolicy(options.pop("overwrite", False), [config] if is_path(config) else [])  # type: ignore[list-item]
    directory = None if out is None else require_path(out, "out")
    if directory:
        check_writable(directory)
    executor = create_executor(options)
    with InputFiles(executor, directory) as files:
        raw_config = load_config(config, settings, files)
        is_sweep = bool(raw_config.get("sweep"))
        with executor:
            if directory is None:
                return Results._from_experiment(run_experiment(raw_config, executor, is_sweep), None, files)
            output_options = OutputOptions(directory.name, directory, overwrite_policy)
            summary, _ = run_and_save(raw_config, executor, is_sweep, output_options)
            files.log_kept_tables()
            return Results._from_experiment(summary.experiment, directory.resolve().name, files)


class Model:
    """A trained model, from `train` or `load_model`. For research, not diagnosis.

    Attributes
    ----------
    classes : sequence of str
        The class names.
    config : dict
        The config that the model was trained with.
    """

    def __init__(self, model: FittedPipeline) -> None:
        self._model = model
        self.classes = model.classes
        self.config = serialize_config(model.pipeline.config)

    def predict(
        self,
        images: Any,
        masks: Any = None,
        columns: PathLike | pd.DataFrame | None = None,
        bit_depth: int | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Score new images.

        Parameters
        ----------
        images : path, array, PIL image, sequence or pandas.DataFrame
            Image files, directories, or a table that lists images; one image in memory, a sequence of images or of
            (image, mask) pairs, or an (n, height, width, 3) array; or a data frame, which is read as a table.
        masks : path or sequence, optional
            A directory of masks, or the mask of each image: an array, a path or None. An image without a mask is
            segmented automatically.
        columns : path or pandas.DataFrame, optional
            A table of input columns by id, for a model that was trained with such a table.
        bit_depth : int, optional
            The number of significant bits in 16-bit files that do not declare it.
        **options
            `cache`, `cache_limit`, `jobs`, `backend`, `device`, `scheduler` and `quiet`, as for `run`.

        Returns
        -------
        pandas.DataFrame
            The rows of `predictions.csv`. If only paths are given, the rows are sorted by id. Otherwise they are in the
            order of `images`, and have its index if it is a data frame or a series.

        Raises
        ------
        InputError
            If an image cannot be read.
        """
        if not (columns is None or is_path(columns) or isinstance(columns, pd.DataFrame)):
            raise InputError(f"columns must be a path or a data frame, not {describe_value(columns)}")
        executor = create_executor(options)
        with InputFiles(executor) as files:
            if isinstance(columns, pd.DataFrame):
                columns = write_keyed_frame(columns, "columns", files)
            columns_path = Path(columns) if columns else None
            needs_columns = requires_metadata_columns(self._model, columns_path)
            dataset, index = load_images(images, masks, files, needs_columns, sorts_paths=True)
            inputs = PredictionInputs.from_dataset(self._model, dataset.override_bit_depth(bit_depth), columns_path)
            with executor:
                batch = predict_images(self._model, inputs, executor)
            batch.raise_image_errors()
        return pd.DataFrame(batch.rows, index=index)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model to `path`.

        A different model at `path` is replaced only if `overwrite` is set. A file that is not a model is never
        replaced.
        """
        save_model(self._model.to_bytes(), require_path(path, "path"), OverwritePolicy(overwrite))


def train(config: ConfigLike, settings: Mapping[str, Any] | None = None, **options: Any) -> Model:
    """Fit a model on all of a config's data, or on the training split of its holdout.

    Parameters
    ----------
    config, settings
        As for `run`.
    **options
        `validate`, `cache`, `cache_limit`, `jobs`, `backend`, `device`, `scheduler` and `quiet`, as on the command
        line.

    Returns
    -------
    Model
    """
    validate = options.pop("validate", False)
    executor = create_executor(options)
    with InputFiles(executor) as files, executor:
        return Model(training.train_model(load_config(config, settings, files), executor, validate=validate))


def load_model(path: PathLike, plugins: Any = ()) -> Model:
    """Load a model file.

    Parameters
    ----------
    path : path
        A file from `Model.save` or `dermbof train`.
    plugins : object or sequence
        The files, modules, functions or classes of the plug-in descriptors that the model uses.

    Returns
    -------
    Model
    """
    return Model(FittedPipeline.load(require_path(path, "path"), ensure_list(plugins)))
