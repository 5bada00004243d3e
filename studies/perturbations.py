"""Measure how a saved model's score of a lesion moves when its image is perturbed, and which descriptors move it.

A shift is the change of the score's log odds, divided by their standard deviation over the unperturbed lesions.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy
from PIL import Image

from dermbof.core.random import create_rng
from dermbof.datasets.config import AUTOMATIC_MASK
from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.images import downscale_image
from dermbof.datasets.loading import load_input_images
from dermbof.datasets.records import Record
from dermbof.features.extraction import ExtractionResult, FeatureExtractor, SampleBags
from dermbof.features.image_errors import raise_on_image_errors
from dermbof.features.lazy_image import LazyImage
from dermbof.io.serialization import Array
from dermbof.models.bag_branch import FittedBagBranch
from dermbof.models.branch import BranchSamples, InMemoryBags
from dermbof.models.encoder_cache import EncoderSpec
from dermbof.models.fitted import MIN_SCORE, FittedPipeline
from dermbof.models.tabular_inputs import read_model_tabular_features
from dermbof.parallel.executor import Executor
from dermbof.stacking.vector_branch import average_decision_values
from studies.image_perturbations import IDENTITY, PERTURBATIONS, Perturbation
from studies.tables import publish_table, write_result_csv

EARLY_FUSION = "early fusion"
"""The name of a branch with several encoders."""
Row = dict[str, Any]


def sample_lesions(records: Sequence[Record], lesion_count: int) -> list[Record]:
    """Return a seeded sample of at most `lesion_count` records, no two of which share a group."""
    groups = find_connected_groups([record.group_keys for record in records])
    first_indices = np.unique(groups, return_index=True)[1]
    indices = create_rng(0, "perturbations").permutation(first_indices)[:lesion_count]
    return [records[index] for index in sorted(indices)]


def _get_bags(extraction: ExtractionResult) -> SampleBags | None:
    if not extraction.image.has_lesion():
        return None
    extraction.require_all_bags()
    return extraction.bags[0]


def extract_perturbed_bags(
    model: FittedPipeline, records: Sequence[Record], perturbation: Perturbation, executor: Executor
) -> dict[int, SampleBags]:
    """Perturb and segment each image, and return the bags of those that have a lesion, by index in `records`."""
    tables, _ = read_model_tabular_features(model, records, None)
    tabular_bags = [{key: table.get_bag(index) for key, table in tables.items()} for index in range(len(records))]
    specs = model.pipeline.get_feature_specs(model.pipeline.test_views)
    extractor = FeatureExtractor(specs, precomputed_bags=tabular_bags)
    with TemporaryDirectory() as directory:
        perturbed_records = []
        for index, record in enumerate(records):
            rgb = downscale_image(LazyImage(record).load_rgb(), model.pipeline.config.max_side)
            path = Path(directory) / f"{index}.bmp"
            Image.fromarray(perturbation.apply(rgb)).save(path)
            perturbed_records.append(replace(record, image=str(path), mask=AUTOMATIC_MASK))
        results = raise_on_image_errors(extractor.run(executor, perturbation.name, perturbed_records, _get_bags))
    return {index: bags for index, bags in enumerate(results) if bags is not None}


def _format_encoder_name(spec: EncoderSpec) -> str:
    descriptors = "+".join(feature_spec.descriptor.get_type_name() for feature_spec in spec.features)
    return f"{descriptors} ({spec.encoding.get_type_name()})" if spec.codebook_size else descriptors


def list_branch_names(model: FittedPipeline) -> list[str]:
    """Return a numbered name for each branch of `model.stacked_model`."""
    names = []
    for number, stored in enumerate(model.state.branches, 1):
        branch = model.pipeline.branches[stored.index]
        specs = branch.get_encoder_specs()
        if len(specs) > 1:
            name = EARLY_FUSION
        elif specs:
            name = _format_encoder_name(specs[0])
        else:
            name = "+".join(dict.fromkeys(spec.descriptor.get_type_name() for spec in branch.get_feature_specs(None)))
        names.append(f"{number} {name}")
    return names


def iterate_block_replacements(
    branch: FittedBagBranch, original: BranchSamples, perturbed: BranchSamples
) -> Iterator[tuple[EncoderSpec, Array]]:
    """Yield each encoder's spec, and the decision values with only that encoder's vector taken from `perturbed`."""
    indices = original.get_all_indices()
    original_vectors = branch.compute_embeddings(original, indices, branch.branch.test_views)
    perturbed_vectors = branch.compute_embeddings(perturbed, indices, branch.branch.test_views)
    start = 0
    for encoder, spec in zip(branch.state.encoders, branch.branch.encoder_specs, strict=True):
        end = start + original.vector_cache.encode(encoder, spec, indices, None).shape[1]
        vectors = original_vectors.copy()
        vectors[..., start:end] = perturbed_vectors[..., start:end]
        yield spec, average_decision_values(branch.state.classifier, vectors)
        start = end


def _summarize_shifts(shifts: Array, name: str = "shift") -> Row:
    return {f"mean {name}": float(shifts.mean()), f"mean absolute {name}": float(np.abs(shifts).mean())}


class ShiftMeter:
    """Compares perturbed images with the unperturbed ones, whose bags are `original_bags` by image index."""

    def __init__(self, model: FittedPipeline, original_bags: dict[int, SampleBags]) -> None:
        self.model = model
        self.original_bags = original_bags
        samples = BranchSamples.from_bags(InMemoryBags(list(original_bags.values())))
        values = model.stacked_model.compute_decision_values(samples)
        self.log_odds_deviation = self._compute_log_odds(values).std(ddof=1)
        self.decision_deviations = [branch_values.std(axis=0, ddof=1) for branch_values in values]

    def _compute_log_odds(self, decision_values: Sequence[Array]) -> Array:
        scores = self.model.state.meta_classifier.predict(decision_values).scores[:, 0]
        return scipy.special.logit(np.clip(scores, MIN_SCORE, 1 - MIN_SCORE))

    def _compare_scores(self, original_values: Sequence[Array], values: Sequence[Array]) -> Row:
        """Summarize the change of the score and of the prediction between two sets of the branches' decision values."""
        shifts = (self._compute_log_odds(values) - self._compute_log_odds(original_values)) / self.log_odds_deviation
        predict = self.model.state.meta_classifier.predict
        is_changed = predict(values).predicted != predict(original_values).predicted
        return _summarize_shifts(shifts) | {"changed predictions": float(is_changed.mean())}

    def measure_shifts(self, perturbed_bags: dict[int, SampleBags]) -> tuple[Row, list[Row]]:
        """Measure the shifts of the images that have a lesion both before and after the perturbation.

        Returns
        -------
        total_row : dict
            The shift of the score.
        component_rows : list of dict
            For each branch, and each encoder of a branch with several, the shift of the score when only that component
            sees the perturbed image. Its `decision shift` is the change of the branch's decision value, in units of
            that value's standard deviation over the unperturbed lesions.
        """
        indices = sorted(self.original_bags.keys() & perturbed_bags.keys())
        if not indices:
            return {"lesions": 0}, []
        original = BranchSamples.from_bags(InMemoryBags([self.original_bags[index] for index in indices]))
        perturbed = BranchSamples.from_bags(InMemoryBags([perturbed_bags[index] for index in indices]))
        stacked_model = self.model.stacked_model
        original_values = stacked_model.compute_decision_values(original)
        perturbed_values = stacked_model.compute_decision_values(perturbed)
        component_rows = []
        for index, branch_name in enumerate(list_branch_names(self.model)):
            branch = stacked_model.branches[index]
            values_by_component = {branch_name: perturbed_values[index]}
            if isinstance(branch, FittedBagBranch) and len(branch.state.encoders) > 1:
                for number, (spec, values) in enumerate(iterate_block_replacements(branch, original, perturbed), 1):
                    values_by_component[f"{index + 1}.{number} {_format_encoder_name(spec)}"] = values
            for component, values in values_by_component.items():
                mixed_values = [*original_values[:index], values, *original_values[index + 1 :]]
                decision_shifts = (values - original_values[index]) / self.decision_deviations[index]
                row = {"component": component} | self._compare_scores(original_values, mixed_values)
                component_rows.append(row | _summarize_shifts(decision_shifts, "decision shift"))
        return {"lesions": len(indices)} | self._compare_scores(original_values, perturbed_values), component_rows


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("label", help="the suffix of the tables' names")
    parser.add_argument("model", type=Path, help="a saved model of two classes")
    parser.add_argument("images", type=Path, help="a table or directory of images that the model was not trained on")
    parser.add_argument("--lesions", type=int, default=40, help="the size of the sample (default: 40)")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args(arguments)
    if options.lesions < 2:
        parser.error("--lesions must be at least 2")
    model = FittedPipeline.load(options.model)
    if len(model.classes) != 2 or model.state.tile_side:
        parser.error("the model must classify whole lesions into two classes")
    dataset = model.apply_training_settings(load_input_images([options.images], None))
    records = sample_lesions(dataset.records, options.lesions)

    total_rows, component_rows = [], []
    with Executor(jobs=options.jobs) as executor:
        original_bags = extract_perturbed_bags(model, records, IDENTITY, executor)
        if len(original_bags) < 2:
            parser.error("fewer than two of the sampled images have a lesion")
        meter = ShiftMeter(model, original_bags)
        for perturbation in PERTURBATIONS:
            total_row, rows = meter.measure_shifts(extract_perturbed_bags(model, records, perturbation, executor))
            setting = {"perturbation": perturbation.name, "factor": f"{perturbation.factor:g}"}
            descriptor_rows = [row for row in rows if not row["component"].endswith(EARLY_FUSION)]
            largest_row = max(descriptor_rows, key=lambda row: row["mean absolute shift"], default={})
            total_rows.append(setting | total_row | {"largest component": largest_row.get("component", "")})
            component_rows += [setting | row for row in rows]
    publish_table(f"accuracy/perturbations-{options.label}", total_rows)
    write_result_csv(f"accuracy/perturbation-components-{options.label}", component_rows)


if __name__ == "__main__":
    main()
