"""Verification that a loaded model gets the plug-ins that it was trained with."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_values
from dermbof.core.messages import Message, logger
from dermbof.core.serializable import Serializable
from dermbof.io.serialization import Array
from dermbof.models.branch import FittedPipelineBranch
from dermbof.models.pipeline import Pipeline
from dermbof.plugins.base import UserComponent
from dermbof.plugins.encodings import UserEncoder


@dataclass(frozen=True)
class PluginCheck(
    Serializable, name="plug-in check", version=1, field_keys={"code_digest": "code", "reference_features": "values"}
):
    """A plug-in's code digest at training time, and its output for a fixed reference input.

    `reference_features` is None if the plug-in raised InputError for that input, or if its output is random.
    """

    code_digest: str
    reference_features: Array | None


class _PluginUse(NamedTuple):
    plugin: UserComponent
    compute_reference_output: Callable[[], Array]


def _list_plugin_uses(pipeline: Pipeline, branches: Iterable[FittedPipelineBranch]) -> list[_PluginUse]:
    """List each plug-in of each feature spec, and then each fitted plug-in encoder. Model files rely on this order."""
    uses = [
        _PluginUse(plugin, partial(plugin.compute_reference_output, spec.delta))
        for spec in pipeline.get_feature_specs()
        for plugin in spec.plugins
    ]
    for encoder in (encoder for branch in branches for encoder in branch.get_encoders()):
        if isinstance(encoder, UserEncoder) and encoder.encoding:
            uses.append(_PluginUse(encoder.encoding, encoder.encode_reference_bag))
    return uses


def _hash_plugin_code(plugin: UserComponent) -> str:
    """Hash the plug-in's code and the data files that it names.

    Compute its reference output first: running it reveals which named files are outputs, such as logs, and those are
    not hashed.
    """
    file_digests = plugin.user_code.recorder.hash_named_files()
    return hash_values(plugin.user_code.digest, file_digests) if file_digests else plugin.user_code.digest


def create_plugin_checks(pipeline: Pipeline, branches: Iterable[FittedPipelineBranch]) -> list[PluginCheck]:
    """Record the current state of each plug-in of `pipeline`, whose fitted branches are `branches`."""
    checks = []
    for plugin, compute_reference_output in _list_plugin_uses(pipeline, branches):
        reference_output = None
        with suppress(InputError):
            reference_output = compute_reference_output()
            if not _is_close(compute_reference_output(), reference_output):
                logger.warning(
                    f"the plug-in '{plugin.get_type_name()}' gives different results for the same input, so the "
                    "model's scores are not reproducible. Seed its random numbers within each call."
                )
                reference_output = None
        checks.append(PluginCheck(_hash_plugin_code(plugin), reference_output))
    return checks


def _is_close(actual: Array, expected: Array) -> bool:
    if actual.shape != expected.shape:
        return False
    absolute_tolerance = 1e-6 * np.abs(np.nan_to_num(expected)).max(initial=0)
    return np.allclose(actual, expected, rtol=1e-4, atol=absolute_tolerance, equal_nan=True)


def verify_plugins(
    pipeline: Pipeline, branches: Iterable[FittedPipelineBranch], checks: list[PluginCheck]
) -> list[Message]:
    """Compare the plug-ins of `pipeline` with `checks`, and return a warning for each code change.

    Raises
    ------
    InputError
        If a plug-in's output for the reference input differs from that at training time.
    """
    warnings = []
    for (plugin, compute_reference_output), check in zip(_list_plugin_uses(pipeline, branches), checks, strict=True):
        name = plugin.get_type_name()
        if check.reference_features is None:
            # There is nothing to compare, but `_hash_plugin_code` requires that the plug-in has run.
            with suppress(InputError):
                compute_reference_output()
        elif not _is_close(compute_reference_output(), check.reference_features):
            raise InputError(
                f"the plug-in '{name}' gives other values than when the model was trained. "
                "Restore that version of it, or train the model again."
            )
        if check.code_digest != _hash_plugin_code(plugin):
            text = f"'{name}', or a file or library that it uses, changed since training."
            if check.reference_features is not None:
                text += " It gives the same values on a reference image."
            warnings.append(Message.warning(text))
    return list(dict.fromkeys(warnings))
