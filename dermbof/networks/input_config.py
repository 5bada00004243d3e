"""A network's input size and normalisation, read from its config or measured on its Transformers processor."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image

from dermbof.core.errors import InputError
from dermbof.core.hashing import hash_source_code
from dermbof.io.serialization import Array
from dermbof.networks.assets import load_or_compute
from dermbof.networks.checkpoint_format import CONFIG_FILE, OPEN_CLIP_CONFIG_FILE, detect_library, read_json_config
from dermbof.networks.library_logging import silence_transformers

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
PROBE_COLORS = ((0, 0, 0), (255, 255, 255), (200, 120, 40))
Rgb = tuple[float, float, float]
ChannelOrder = Literal["rgb", "bgr"]


class InputConfig(NamedTuple):
    """How an image is converted to a network's input. The field names equal the config keys of `backbone`.

    Attributes
    ----------
    size
        The side length of the square input, in pixels.
    mean, deviation
        RGB values in [0, 1] are normalised as (value - mean) / deviation.
    channels
        The channel order after normalisation.
    """

    size: int
    mean: Rgb
    deviation: Rgb
    channels: ChannelOrder = "rgb"


IMAGENET_INPUT = InputConfig(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP_INPUT = InputConfig(224, (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
SIGLIP_INPUT = InputConfig(224, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
DEFAULT_INPUT_BY_MODEL_TYPE = {
    "clip": CLIP_INPUT,
    "clip_vision_model": CLIP_INPUT,
    "siglip": SIGLIP_INPUT,
    "siglip_vision_model": SIGLIP_INPUT,
}
"""For Transformers checkpoints without an image processor. Other model types get `IMAGENET_INPUT`."""


def resize_to_input(rgb: Array, size: int) -> Array:
    """Resize a (height, width, 3) image to (size, size, 3): by area if it is larger, and otherwise bicubically."""
    return cv2.resize(rgb, (size, size), interpolation=cv2.INTER_AREA if min(rgb.shape[:2]) > size else cv2.INTER_CUBIC)


def _run_processor(directory: Path, side: int) -> Array | None:
    """Return the processor's (colours, 3, size, size) output for uniform `PROBE_COLORS`, or None if there is none."""
    from transformers import AutoImageProcessor
    from transformers.models.auto.image_processing_auto import get_image_processor_config

    with silence_transformers():
        if not get_image_processor_config(directory):
            return None
        processor = AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
        images = [Image.new("RGB", (side, side), color) for color in PROBE_COLORS]
        return np.asarray(processor(images, return_tensors="np")["pixel_values"], float)


def _fit_input_config(outputs: Array) -> InputConfig:
    """Solve for the normalisation that explains `outputs`, so that a model can store it and needs no processor."""
    _, _, height, width = outputs.shape
    center_pixels = outputs[:, :, height // 2, width // 2]
    pixels_by_order: dict[ChannelOrder, Array] = {"rgb": center_pixels, "bgr": center_pixels[:, ::-1]}
    for channels, (black, white, mixed) in pixels_by_order.items():
        expected_mixed = black + (white - black) * PROBE_COLORS[-1] / 255
        if np.allclose(mixed, expected_mixed, atol=1e-4) and all(white > black):
            deviation = 1 / (white - black)
            # Six digits remove float32's rounding error, so that 0.485 is stored as 0.485. Adding 0.0 avoids -0.0.
            rounded_mean: Any = tuple(round(float(value), 6) + 0.0 for value in -black * deviation)
            rounded_deviation: Any = tuple(float(f"{value:.6g}") for value in deviation)
            return InputConfig(min(height, width), rounded_mean, rounded_deviation, channels)
    raise ValueError("The processor is not an affine map of each channel.")


def _read_processor(directory: Path, default: InputConfig) -> InputConfig:
    try:
        outputs = _run_processor(directory, default.size)
        return default if outputs is None else _fit_input_config(outputs)
    except Exception as error:  # Each processor raises different exception types.
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"cannot use the image processor of {directory}. Set size, mean, deviation and channels instead. {reason}"
        ) from error


def _replace_normalization(default: InputConfig, config: dict[str, Any]) -> InputConfig:
    """Return `default` with the `mean` and `std` of `config`, each of which may be absent or a scalar."""
    mean: Any = tuple(np.broadcast_to(config.get("mean") or default.mean, 3).tolist())
    deviation: Any = tuple(np.broadcast_to(config.get("std") or default.deviation, 3).tolist())
    return default._replace(mean=mean, deviation=deviation)


def _read_open_clip_input(path: Path) -> InputConfig:
    config = read_json_config(path)
    try:
        size = int(np.min(config["model_cfg"]["vision_cfg"].get("image_size", CLIP_INPUT.size)))
        return _replace_normalization(CLIP_INPUT._replace(size=size), config.get("preprocess_cfg") or {})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"cannot read model_cfg.vision_cfg and preprocess_cfg of {path}: {error!r}") from error


def read_input_config(directory: Path) -> InputConfig:
    """Read the input config of the checkpoint in `directory`. Unspecified values are the architecture's defaults.

    Raises
    ------
    InputError
        If a config file is unreadable, or the image processor cannot be expressed as an `InputConfig`.
    """
    library = detect_library(directory)
    if library == "open_clip":
        return _read_open_clip_input(directory / OPEN_CLIP_CONFIG_FILE)
    config = read_json_config(directory / CONFIG_FILE)
    if library == "timm":
        timm_config = config.get("pretrained_cfg", config)
        size = timm_config.get("input_size", [IMAGENET_INPUT.size])[-1]
        return _replace_normalization(IMAGENET_INPUT._replace(size=size), timm_config)
    size = config.get("vision_config", config).get("image_size") or IMAGENET_INPUT.size
    default = DEFAULT_INPUT_BY_MODEL_TYPE.get(config.get("model_type", ""), IMAGENET_INPUT)
    default = default._replace(size=int(np.min(size)))
    processor_configs = {
        name: read_json_config(directory / name) for name in PROCESSOR_FILES if (directory / name).exists()
    }
    key = config, processor_configs, hash_source_code(__name__)
    fields = load_or_compute(key, "input", lambda: _read_processor(directory, default)._asdict())
    return InputConfig(fields["size"], tuple(fields["mean"]), tuple(fields["deviation"]), fields["channels"])
