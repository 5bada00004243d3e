"""Measure the recall, false matches and CPU time of near-duplicate detection without lesion ids. See docs/data.md."""

import argparse
import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from dermbof.core.random import create_rng
from dermbof.datasets.config import FULL_IMAGE_MASK, DatasetConfig
from dermbof.datasets.groups import find_connected_groups
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.records import Record
from dermbof.features.caching import cache_bags_and_metadata, check_image_files
from dermbof.features.duplicates import find_duplicate_pairs
from dermbof.io.serialization import Array
from dermbof.parallel.executor import Executor
from studies.tables import publish_table, write_result_csv

COPY_STRIDE = 10
"""One in this many images of the full data set gets an augmented copy."""
ARTIFACT_IMAGE_COUNT = 1000
"""The number of images, each of a different lesion, to which synthetic device artifacts are added."""
ImageTransform = Callable[[Image.Image, np.random.Generator], Image.Image]


class SearchResult(NamedTuple):
    """The index pairs of near-duplicates, and the CPU time per image with a cold and with a warm cache.

    The times exclude image decoding.
    """

    pairs: list[tuple[int, int]]
    cold_milliseconds: float
    warm_milliseconds: float


class Evaluation(NamedTuple):
    """A row of the result table, and the pairs of image ids that were matched although their lesion ids differ."""

    row: dict[str, object]
    cross_lesion_pairs: list[tuple[str, ...]]


def augment_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Randomly mirror, rotate, crop off-centre, resize (sometimes to a square) and change the brightness."""
    width, height = image.size
    if rng.random() < 0.5:
        image = ImageOps.mirror(image)
    crop_fraction = rng.uniform(0.6, 1)
    left, top = rng.uniform(0, 1 - crop_fraction, 2)
    image = image.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
    image = image.crop((left * width, top * height, (left + crop_fraction) * width, (top + crop_fraction) * height))
    scale = rng.uniform(0.6, 1.3)
    size = (416, 416) if rng.random() < 0.2 else (round(image.width * scale), round(image.height * scale))
    return ImageEnhance.Brightness(image.resize(size)).enhance(rng.uniform(0.7, 1.3))


def add_vignette(image: Image.Image, _: np.random.Generator) -> Image.Image:
    """Darken the image outside a circle that is the same in every image."""
    y, x = np.mgrid[: image.height, : image.width]
    in_field = np.hypot(y - image.height / 2, x - image.width / 2) < 0.6 * image.height
    gain = cv2.GaussianBlur(in_field.astype(float), (0, 0), 5)
    return Image.fromarray((np.asarray(image) * gain[..., None]).astype(np.uint8))


def add_device_artifacts(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Add a ruler, a caption, dust and a vignette that are the same in every image."""
    image = image.resize((600, 450))
    canvas = ImageDraw.Draw(image)
    for tick in range(40):
        canvas.line([(100 + 10 * tick, 380), (100 + 10 * tick, 362 if tick % 5 else 345)], fill="black", width=2)
    for number in range(8):
        canvas.text((97 + 50 * number, 385), str(number), fill="black", font_size=18)
    canvas.text((150, 50), "Dermatoscope 4, 20 x", fill="white", font_size=24)
    for x, y in create_rng(0, "dust").uniform((50, 40), (550, 410), (25, 2)):
        canvas.circle((x, y), 2.5, fill=(60, 50, 50))
    return add_vignette(image, rng)


def write_transformed_copies(records: Sequence[Record], transform: ImageTransform, directory: Path) -> list[Record]:
    """Save each transformed image as a JPEG of quality 60 to 95, and return records with the original ids."""
    copies = []
    for record in records:
        rng = create_rng(0, "change", record.id)
        path = directory / f"{transform.__name__}-{record.id}.jpg"
        transform(Image.open(record.image).convert("RGB"), rng).save(path, quality=int(rng.integers(60, 96)))
        copies.append(Record(record.id, str(path), FULL_IMAGE_MASK, record.labels))
    return copies


def benchmark_search(records: Sequence[Record]) -> SearchResult:
    """Run the geometric search twice on one core: first with a cold cache, then with a warm one."""
    with tempfile.TemporaryDirectory() as cache_directory, Executor(cache_directory, jobs=1, quiet=True) as executor:
        start = time.process_time()
        check_image_files(executor, records)
        decoding_seconds = time.process_time() - start
        executor.cache.clear()
        durations = []
        for _ in range(2):
            start = time.process_time()
            _, metadata = cache_bags_and_metadata(executor, records, [], with_keypoints=True)
            pairs = find_duplicate_pairs(executor, records, metadata, "geometric")
            durations.append(time.process_time() - start)
    cold_seconds, warm_seconds = durations
    return SearchResult(
        pairs, 1000 * (cold_seconds - decoding_seconds) / len(records), 1000 * warm_seconds / len(records)
    )


def _count_equal_pairs(*keys: Array) -> int:
    """Count the pairs of indices at which every array of `keys` has equal values."""
    return sum(math.comb(count, 2) for count in Counter(zip(*keys, strict=True)).values())


def evaluate_search(subset_name: str, originals: Sequence[Record], copies: Sequence[Record] = ()) -> Evaluation:
    """Search `originals` and `copies` together, and score the resulting groups against the lesion ids."""
    records = [*originals, *copies]
    search = benchmark_search(records)
    groups = find_connected_groups([()] * len(records), search.pairs)
    lesion_ids = np.array([record.labels["lesion_id"] for record in records])
    original_groups, copy_groups = groups[: len(originals)], groups[len(originals) :]

    copy_recall = ""
    if copies:
        groups_by_id = {record.id: group for record, group in zip(originals, original_groups, strict=True)}
        copy_recall = f"{np.mean(copy_groups == [groups_by_id[copy.id] for copy in copies]):.1%}"

    same_lesion_recall = ""
    original_lesion_ids = lesion_ids[: len(originals)]
    if pair_count := _count_equal_pairs(original_lesion_ids):
        grouped_pair_count = _count_equal_pairs(original_lesion_ids, original_groups)
        same_lesion_recall = f"{grouped_pair_count / pair_count:.1%} of {pair_count}"

    cross_lesion_pairs = {
        tuple(sorted([records[first].id, records[second].id]))
        for first, second in search.pairs
        if lesion_ids[first] != lesion_ids[second]
    }
    lesion_counts_by_group = Counter(group for group, _ in set(zip(groups, lesion_ids, strict=True)))
    row = {
        "subset": subset_name,
        "images": len(records),
        "augmented-copy recall": copy_recall,
        "same-lesion pair recall": same_lesion_recall,
        "cross-lesion matches": len(cross_lesion_pairs),
        "max lesion ids per group": max(lesion_counts_by_group.values()),
        "ms per image": f"{search.cold_milliseconds:.1f}",
        "ms, cached": f"{search.warm_milliseconds:.2f}",
    }
    return Evaluation(row, sorted(cross_lesion_pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ham", help="all of HAM10000, as its directory or as a table with lesion_id")
    records = load_dataset([DatasetConfig(path=parser.parse_args().ham, masks=FULL_IMAGE_MASK)]).records
    benchmark_search(records[:50])  # Compile the Numba functions before any measurement.
    one_per_lesion = list({record.labels["lesion_id"]: record for record in records}.values())[:ARTIFACT_IMAGE_COUNT]
    full_evaluation = evaluate_search("all", records)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        copies = write_transformed_copies(records[::COPY_STRIDE], augment_image, directory)
        evaluations = [
            evaluate_search("first 25%", records[: len(records) // 4]),
            full_evaluation,
            evaluate_search("all, plus augmented copies of 10%", records, copies),
            evaluate_search("one per lesion", one_per_lesion),
        ]
        with_vignette = write_transformed_copies(one_per_lesion, add_vignette, directory)
        with_artifacts = write_transformed_copies(one_per_lesion, add_device_artifacts, directory)
        artifact_copies = write_transformed_copies(with_artifacts[::2], augment_image, directory)
        evaluations += [
            evaluate_search("one per lesion with a fixed vignette", with_vignette),
            evaluate_search("with device artifacts: a ruler, a caption and dust", with_artifacts),
            evaluate_search("with device artifacts, plus augmented copies of 50%", with_artifacts, artifact_copies),
        ]
    publish_table("data/duplicates", [evaluation.row for evaluation in evaluations])
    pair_rows = [{"first": first, "second": second} for first, second in full_evaluation.cross_lesion_pairs]
    write_result_csv("data/cross-lesion-matches", pair_rows)


if __name__ == "__main__":
    main()
