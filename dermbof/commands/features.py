"""`features`: export the patch descriptors as a NumPy archive."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from dermbof.commands.batch import warn_about_exclusions
from dermbof.config.loader import RawConfig, validate_config
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_values
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.records import assign_segmenter
from dermbof.experiment.preparation import prepare_unlabelled_samples
from dermbof.features.bit_depth import assign_and_report_bit_depths
from dermbof.features.caching import check_image_files
from dermbof.features.lazy_image import NO_LESION
from dermbof.features.samples import SampleTable
from dermbof.features.specs import FeatureSpec
from dermbof.io.atomic import open_atomic
from dermbof.io.overwrite_policy import OverwritePolicy
from dermbof.models.pipeline import build_pipeline
from dermbof.parallel.executor import Executor

SIGNATURE_PREFIX = b"dermbof features"
"""The start of the signature, an exported archive's ZIP comment. The digest of the export's inputs follows it."""


def _read_signature(path: Path) -> bytes:
    """Return the ZIP comment of `path`, or b"" if it is not a ZIP file."""
    if not zipfile.is_zipfile(path):
        return b""
    with zipfile.ZipFile(path) as archive:
        return archive.comment


def _write_features(archive: zipfile.ZipFile, samples: SampleTable, specs: Sequence[FeatureSpec]) -> tuple[int, int]:
    """Write the arrays `features`, `id`, `xy` and `names`, and return the shape of `features`."""
    patch_counts = samples.patch_counts[specs[0].key]
    feature_names = [name for spec in specs for name in samples.get_feature_names(spec)]
    shape = (int(patch_counts.sum()), len(feature_names))
    positions = []
    # np.savez would need all the features in memory at once.
    with archive.open("features.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for sample_index in range(len(patch_counts)):
            bags = [samples.load_bag(sample_index, spec) for spec in specs]
            member.write(np.hstack([bag.features for bag in bags], dtype="<f4").tobytes())
            positions.append(bags[0].patches[:, :2])
    patch_ids = np.repeat([record.id for record in samples.records], patch_counts)
    for name, values in (("id", patch_ids), ("xy", np.concatenate(positions)), ("names", np.array(feature_names))):
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            npy.write_array(member, values, allow_pickle=False)
    return shape


def export_features(
    raw_config: RawConfig, executor: Executor, output_path: Path, overwrite_policy: OverwritePolicy
) -> tuple[int, int]:
    """Write the features of every patch to the `.npz` file `output_path`. The data set needs no labels.

    Returns
    -------
    patch_count, feature_count : int

    Raises
    ------
    InputError
        If the descriptors use different patches, an image is invalid, or `output_path` may not be written.
    """
    config = validate_config(raw_config)
    pipeline = build_pipeline(config)
    pipeline.reject_network_branches("features")
    specs = pipeline.get_feature_specs()
    if len({spec.get_patch_layout_key() for spec in specs}) > 1:
        raise InputError(
            "features: all descriptors must use the same patches. Export each patch size (delta), and the "
            "whole-lesion descriptors, in separate runs."
        )
    dataset = load_dataset(config.dataset)
    dataset.records = assign_and_report_bit_depths(executor, assign_segmenter(dataset.records, config.segmenter))
    overwrite_policy = overwrite_policy.with_inputs(dataset.list_files())
    is_export = _read_signature(output_path).startswith(SIGNATURE_PREFIX)
    overwrite_policy.check_file(output_path, is_export)
    if dataset.errors:
        check_image_files(executor, dataset.records, dataset.errors)
    if not dataset.records:
        raise InputError("dataset: it lists no image")
    samples = prepare_unlabelled_samples(executor, dataset.records, specs, skip_without_lesion=True)
    ids = [record.id for record in samples.records]
    ids_without_lesion = sorted({record.id for record in dataset.records}.difference(ids))
    warn_about_exclusions(replace(dataset, excluded=dataset.excluded | dict.fromkeys(ids_without_lesion, NO_LESION)))

    digest = hash_values([spec.key for spec in specs], ids, samples.image_keys, samples.get_input_digests(specs))
    signature = SIGNATURE_PREFIX + b" " + digest.encode()
    overwrite_policy.check_file(output_path, is_export, has_same_inputs=_read_signature(output_path) == signature)
    with open_atomic(output_path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = signature
        return _write_features(archive, samples, specs)
