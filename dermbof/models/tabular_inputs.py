"""Reading the tabular features that a fitted pipeline needs for new images."""

from collections.abc import Sequence
from pathlib import Path

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.core.messages import Message
from dermbof.datasets.records import Record
from dermbof.features.specs import FeatureSpec
from dermbof.features.tabular import ColumnSchema, TabularFeatures, read_prediction_features
from dermbof.models.fitted import FittedPipeline


def _get_training_file(spec: FeatureSpec) -> str | None:
    """Return the separate table that `spec` read in training, or None if it read the data set's table."""
    return spec.descriptor.to_config()["file"]


def requires_metadata_columns(model: FittedPipeline, columns_path: Path | None) -> bool:
    """Return whether `model` needs columns of the images' table, when `--columns` is `columns_path`."""
    return any(not (columns_path and _get_training_file(spec)) for spec in model.pipeline.get_tabular_specs())


def _check_columns(records: Sequence[Record], schema: ColumnSchema, training_file: str | None) -> None:
    available_columns = {column for record in records for column in record.labels}
    if missing_columns := [column for column in schema.columns if column not in available_columns]:
        alternative = f", or add --columns with a table like {Path(training_file).name}" if training_file else ""
        raise InputError(
            f"this model also needs the columns {format_truncated_list(missing_columns)}. "
            f"Give a table with those and a column 'image'{alternative}."
        )


def read_model_tabular_features(
    model: FittedPipeline, records: Sequence[Record], columns_path: Path | None
) -> tuple[dict[str, TabularFeatures], list[Message]]:
    """Read the tabular features of `records`, encoded as in training.

    Parameters
    ----------
    model : FittedPipeline
    records : sequence of Record
    columns_path : Path or None
        The table for the features that came from a separate file in training.

    Returns
    -------
    features : dict
        By spec key.
    warnings : list of Message
    """
    specs = model.pipeline.get_tabular_specs()
    if columns_path and not any(map(_get_training_file, specs)):
        raise InputError(f"--columns {columns_path}: this model reads no features from a separate file")
    features, warnings = {}, []
    for spec, schema in zip(specs, model.state.schemas, strict=True):
        training_file = _get_training_file(spec)
        path = columns_path if training_file else None
        if not path:
            _check_columns(records, schema, training_file)
        features[spec.key], spec_warnings = read_prediction_features(schema, records, path)
        warnings += spec_warnings
    return features, warnings
