"""`detect`: measure and draw dermoscopic structures with the fixed detectors."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dermbof.commands.batch import NO_MASK, BatchProcessor, ImageResult, hash_dataset_files, sanitize_file_name
from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_values
from dermbof.datasets.images import downscale_image, encode_image
from dermbof.datasets.lesion import is_gray
from dermbof.datasets.records import Dataset
from dermbof.features.extraction import ExtractionResult
from dermbof.io.output_directory import OutputDirectory
from dermbof.io.overwrite_policy import OverwritePolicy
from dermbof.parallel.executor import Executor
from dermbof.patterns import DETECTORS
from dermbof.patterns.crop import WORKING_SIZE
from dermbof.patterns.detector import Detector
from dermbof.patterns.presence import PRESENCE_DETECTORS, predict_structures
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.report.structures import draw_overlay

MEASURES_FILE = "measures.csv"


def _detect_in_image(
    detectors: Sequence[Detector],
    overlay_detectors: dict[str, Detector],
    write_overlay: bool,
    extraction: ExtractionResult,
) -> ImageResult:
    """Measure one image with `detectors`.

    The overlay shows the masks of `overlay_detectors`, which are keyed by structure, whether or not the structures are
    predicted to be present. If `overlay_detectors` is empty, the overlay shows the structures that are predicted to
    be present.
    """
    record = extraction.image.record
    if not extraction.image.has_lesion():
        return ImageResult({"id": record.id, "mask": NO_MASK})
    lesion = extraction.image.load_lesion(PreprocessingPipeline())
    if any(detector.requires_color() for detector in detectors) and is_gray(lesion):
        raise InputError("the image is grey, and some detectors require colour. Select others with --method.")
    result = ImageResult({"id": record.id, "mask": extraction.image.get_mask_kind()})
    predictions = predict_structures(lesion)
    for structure, prediction in predictions.items():
        result.row[f"{structure}_probability"] = prediction.probability
        result.row[f"{structure}_present"] = int(prediction.is_present)
    for detector in detectors:
        result.row |= {name: float(f"{value:.6g}") for name, value in detector.measure(lesion).items()}
    if write_overlay:
        if not overlay_detectors:
            overlay_detectors = {name: PRESENCE_DETECTORS[name] for name in predictions if predictions[name].is_present}
        regions = {name: detector.compute_structure_mask(lesion) for name, detector in overlay_detectors.items()}
        probabilities = {name: prediction.probability for name, prediction in predictions.items()}
        overlay = draw_overlay(
            downscale_image(lesion.rgb, WORKING_SIZE), lesion.mask, regions, probabilities, record.id
        )
        result.files[f"{sanitize_file_name(record.id)}_overlay.png"] = encode_image(overlay, ".png", deflate=False)
    return result


def detect_structures(
    dataset: Dataset,
    method_names: Sequence[str],
    executor: Executor,
    output_directory: Path,
    overwrite_policy: OverwritePolicy,
    write_overlays: bool,
) -> BatchProcessor:
    """Write `measures.csv`, and optionally `<id>_overlay.png` for each image, and return the completed batch.

    `method_names` selects the detectors; if it is empty, all are used. If several selected detectors have the same
    structure, the overlay shows the first.
    """
    try:
        detectors = [DETECTORS.create_component(name) for name in method_names or DETECTORS]
    except ValueError as error:
        raise InputError(f"--method: {error}") from error
    overlay_detectors = {detector.structure: detector for detector in reversed(detectors)} if method_names else {}
    identity = hash_values("structures", hash_dataset_files(dataset), list(method_names))
    output = OutputDirectory(
        output_directory, identity, overwrite_policy.with_inputs(dataset.list_files()), append=True
    )
    output.check_conflicts([MEASURES_FILE])
    detect_in_image = partial(_detect_in_image, detectors, overlay_detectors, write_overlays)
    batch = BatchProcessor(executor, "structures", dataset, detect_in_image)
    output.write_files(batch.iterate_files(MEASURES_FILE))
    return batch
