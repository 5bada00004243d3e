"""Measure time and peak memory against data set size, on augmented copies of images. See docs/performance.md."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from joblib import Parallel, delayed

from benchmarks.timing import DERMBOF_COMMAND, measure_command
from dermbof.datasets.config import DatasetConfig
from dermbof.datasets.images import encode_image, resize_mask
from dermbof.datasets.loading import load_dataset
from dermbof.datasets.records import Record
from dermbof.features.lazy_image import LazyImage
from studies.experiments import CONFIG_DIRECTORY
from studies.tables import publish_table

ImageSize = tuple[int, int] | None
"""(width, height), or None for the source image's size."""
SIZE_12_MEGAPIXELS = (4000, 3000)
SOURCE_STRIDE = 7919
"""The step between the indices of copied images. As a large prime, it samples all classes of a sorted table."""


class Workload(NamedTuple):
    """A shipped config, extra options for `dermbof run`, and the data set sizes to measure at each image size."""

    config_name: str
    options: list[str]
    image_counts: dict[ImageSize, Sequence[int]]


WORKLOADS = {
    "default": Workload("ph2-color", [], {None: (200, 2000, 20_000), SIZE_12_MEGAPIXELS: (200,)}),
    "best-classic": Workload("best-classic", ["--set", "validation.folds=5", "--jobs", "8"], {None: (3300, 33_000)}),
}


def write_augmented_copy(records: Sequence[Record], directory: Path, size: ImageSize, index: int) -> str:
    """Write a randomly rotated and scaled copy of an image and its mask, and return the copy's CSV line.

    The transform depends on `index`, so no two copies share a cache entry.
    """
    record = records[index * SOURCE_STRIDE % len(records)]
    rng = np.random.default_rng(index)
    rgb, mask = LazyImage(record).decode()
    height, width = rgb.shape[:2]
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(0, 360), rng.uniform(0.9, 1.1))
    rgb = cv2.warpAffine(rgb, transform, (width, height), borderMode=cv2.BORDER_REFLECT)
    mask = cv2.warpAffine(resize_mask(mask, rgb.shape).view(np.uint8), transform, (width, height)) > 0
    mask[height // 2, width // 2] = True  # The rotation can move a lesion out of the image.
    if size:
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_CUBIC)
    (directory / f"{index}.jpg").write_bytes(encode_image(rgb, ".jpg"))
    (directory / f"{index}.png").write_bytes(encode_image(resize_mask(mask, rgb.shape), ".png"))
    return f"{index}.jpg,{index}.png,{record.labels['melanoma']}\n"


def benchmark_run(workload: Workload, table: Path, image_count: int) -> dict[str, str]:
    """Measure `dermbof run` on `table`, with a cold cache and then with a warm one."""
    config_path = CONFIG_DIRECTORY / f"{workload.config_name}.yaml"
    command = [*DERMBOF_COMMAND, "run", config_path, "--set", f"dataset={table}", "--set", "duplicates=exact"]
    with tempfile.TemporaryDirectory(dir=table.parent) as directory:
        command += [*workload.options, "--quiet", "--cache", Path(directory, "cache"), "--out", Path(directory, "out")]
        cold = measure_command(command)
        warm = measure_command(command)
    return {
        "cold, s": f"{cold.seconds:.1f}",
        "CPU ms per image": f"{1000 * cold.cpu_seconds / image_count:.1f}",
        "peak MB": f"{cold.peak_megabytes:.0f}",
        "warm, s": f"{warm.seconds:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a data set with masks and a melanoma label")
    parser.add_argument("--config", choices=WORKLOADS, default="default")
    parser.add_argument("--images", type=int, nargs="+", help="image counts that replace the config's defaults")
    options = parser.parse_args()
    records = load_dataset([DatasetConfig(path=str(options.table.absolute()))]).records
    workload = WORKLOADS[options.config]
    counts_by_size = {None: options.images} if options.images else workload.image_counts
    rows = []
    for size, image_counts in counts_by_size.items():
        with tempfile.TemporaryDirectory() as directory:
            table = Path(directory, "table.csv")
            lines = Parallel(n_jobs=2, prefer="threads")(
                delayed(write_augmented_copy)(records, table.parent, size, index) for index in range(max(image_counts))
            )
            for image_count in image_counts:
                table.write_text("image,mask,melanoma\n" + "".join(lines[:image_count]))
                label = f"{image_count:,}, of 12 megapixels" if size else f"{image_count:,}"
                rows.append({"images": label} | benchmark_run(workload, table, image_count))
                print(rows[-1], flush=True)
    publish_table(f"speed/scale-{options.config}", rows)


if __name__ == "__main__":
    main()
