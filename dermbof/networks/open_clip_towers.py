"""Loading of the vision tower of an open_clip checkpoint. Importing this module imports PyTorch.

open_clip's public factory also builds the text tower, which can download a language model, and it accepts pickles.
"""

from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.networks.checkpoint_format import OPEN_CLIP_CONFIG_FILE, read_json_config

WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors", "model.safetensors")
"""In open_clip's order of preference."""


def _read_weights(directory: Path, prefix: str) -> dict[str, torch.Tensor]:
    """Read only the tensors whose names start with `prefix`."""
    from safetensors import safe_open

    path = next((directory / name for name in WEIGHT_FILES if (directory / name).exists()), None)
    if path is None:
        raise InputError(f"it has no {WEIGHT_FILES[0]}")
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118


def _load_weights(network: torch.nn.Module, weights: dict[str, torch.Tensor], prefix: str) -> None:
    """Load `weights`, whose names start with `prefix`. They must match `network` in names and shapes."""
    weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    names = [name for name, tensor in weights.items() if tensor.shape != shapes.get(name, tensor.shape)]
    if not names:
        missing_names, unexpected_names = network.load_state_dict(weights, strict=False)
        names = [*missing_names, *unexpected_names]
    if names:
        raise InputError(f"these weights do not match {OPEN_CLIP_CONFIG_FILE}: {format_truncated_list(names, 3)}")


def _build_tower(model_config: dict[str, Any], **overrides: Any) -> Any:
    from open_clip.model import _build_vision_tower

    vision_config = model_config["vision_cfg"] | overrides
    return _build_vision_tower(model_config["embed_dim"], vision_config, model_config.get("quick_gelu", False))


def _load_timm_trunk(directory: Path, model_config: dict[str, Any], size: int, has_weights: bool) -> torch.nn.Module:
    vision_config = model_config["vision_cfg"]
    # timm would download "hf-hub:NAME", and would unpickle `checkpoint_path`.
    if ":" in vision_config["timm_model_name"] or "checkpoint_path" in (vision_config.get("timm_model_kwargs") or {}):
        raise InputError(f"its {OPEN_CLIP_CONFIG_FILE} refers to another checkpoint")
    tower = _build_tower(model_config, timm_model_pretrained=False)
    if has_weights:
        _load_weights(tower.trunk, _read_weights(directory, "visual.trunk."), "visual.trunk.")
    if tuple(tower.image_size) != (size, size):
        tower.set_input_size((size, size))
    return tower.trunk


def load_vision_tower(directory: Path, size: int, has_weights: bool) -> torch.nn.Module:
    """Load the vision tower of an open_clip checkpoint.

    Parameters
    ----------
    directory, size, has_weights
        As for `load_module`. Position embeddings are resampled to `size`.

    Returns
    -------
    torch.nn.Module
        open_clip's `VisionTransformer` or `ModifiedResNet`, or the timm network that the tower wraps.
    """
    if not find_spec("open_clip"):
        raise InputError("it needs open_clip_torch. In dermbof's directory, run: pip install '.[deep]'")
    from open_clip.model import resize_pos_embed

    model_config = read_json_config(directory / OPEN_CLIP_CONFIG_FILE).get("model_cfg", {})
    if not {"vision_cfg", "embed_dim"} <= model_config.keys():
        raise InputError(f"its {OPEN_CLIP_CONFIG_FILE} needs model_cfg.vision_cfg and model_cfg.embed_dim")
    if model_config["vision_cfg"].get("timm_model_name"):
        return _load_timm_trunk(directory, model_config, size, has_weights)
    tower = _build_tower(model_config, image_size=size)
    if hasattr(tower, "attnpool"):  # A ResNet's attention pooling is never run, and only it depends on `size`.
        tower.attnpool = None
    if has_weights:
        weights = _read_weights(directory, "visual.")
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith("visual.attnpool.")}
        resize_pos_embed(weights, SimpleNamespace(visual=tower))
        _load_weights(tower, weights, "visual.")
    return tower
