"""Adapters that give timm, Transformers and open_clip networks one interface. Importing this module imports PyTorch.

An adapter takes (batch, 3, size, size) pixels and returns, for each layer, (batch, 1 + cells, channels) tokens: a
global token, followed by the cells of a square grid in row-major order. A layer is a transformer block or a
convolutional stage. For fine-tuning, `compute_final_cells` returns only the (batch, cells, channels) cells that the
network's own classifier would pool.
"""

import inspect
import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from dermbof.core.errors import InputError, format_truncated_list
from dermbof.core.thread_limits import register_torch_threads
from dermbof.networks.checkpoint_format import CONFIG_FILE, OPEN_CLIP_CONFIG_FILE, detect_library
from dermbof.networks.library_logging import silence_transformers
from dermbof.networks.open_clip_towers import WEIGHT_FILES, load_vision_tower

UNUSED_WEIGHT_PREFIXES = ("embeddings.mask_token", "pooler.")
"""Weights that a checkpoint may lack, since they are used only in pretraining or after the layers that are read."""
LEGACY_FINAL_NORM_NAMES = ("layernorm", "post_layernorm")
FINAL_NORM_NAMES = (*LEGACY_FINAL_NORM_NAMES, "norm", "layer_norm", "rms_norm")
"""The attributes under which Transformers models keep the normalisation that follows their last block."""
TWO_TOWER_MODEL_TYPES = ("clip", "siglip")
"""The Transformers models whose vision tower loads on its own. SigLIP 2 at a fixed resolution has the type `siglip`."""
_loading_lock = threading.Lock()
"""While it builds a model, Transformers changes global state: the default dtype, `torch.nn.init` and its log level."""


def _flatten_feature_map(feature_map: torch.Tensor, class_token: torch.Tensor | None = None) -> torch.Tensor:
    """Convert (batch, channels, rows, columns) to tokens. The global token is `class_token`, or else the cell mean."""
    cells = feature_map.flatten(2).transpose(1, 2)
    global_token = cells.mean(1, keepdim=True) if class_token is None else class_token
    return torch.cat([global_token, cells], dim=1)


def _load_timm_network(directory: Path, size: int, has_weights: bool) -> torch.nn.Module:
    import timm

    create_network = partial(timm.create_model, f"local-dir:{directory}", pretrained=has_weights)
    open_clip_path = directory / WEIGHT_FILES[0]
    if open_clip_path.exists() and not (directory / "model.safetensors").exists():
        # timm would prefer pytorch_model.bin, which is a pickle and is not covered by the digest.
        source = {"source": "", "file": str(open_clip_path), "custom_load": False}
        create_network = partial(create_network, pretrained_cfg_overlay=source)
    network = create_network()
    if not hasattr(network, "forward_intermediates"):
        return create_network(features_only=True)
    if network.pretrained_cfg.get("fixed_input_size"):
        return create_network(img_size=size)
    return network


class _TimmModule(torch.nn.Module):
    def __init__(self, network: torch.nn.Module, size: int, depth: int | None, is_legacy: bool) -> None:
        super().__init__()
        self.network = network
        self.options: dict[str, Any] | None = None
        if hasattr(self.network, "forward_intermediates"):
            self.options = {"norm": True, "intermediates_only": True}
            # Registers are prefix tokens too, and come first if there is no class token.
            has_class_token = is_legacy or any(
                name.rpartition(".")[2] == "cls_token" for name, _ in self.network.named_parameters()
            )
            prefix_token_count: int = getattr(self.network, "num_prefix_tokens", 0)
            if has_class_token and prefix_token_count and self._has_option("return_prefix_tokens"):
                self.options["return_prefix_tokens"] = True
        if self.options and depth:
            layer_count = len(self.eval()(torch.zeros(1, 3, size, size)))
            self.options |= {"indices": list(range(min(depth, layer_count))), "stop_early": True}

    def prepare_export(self) -> "_TimmModule":
        """Disable fused attention, whose handling of masks enlarges the exported graph."""
        for submodule in self.network.modules():
            if hasattr(submodule, "fused_attn"):
                submodule.fused_attn = False
        return self

    def _has_option(self, option: str) -> bool:
        return option in inspect.signature(self.network.forward_intermediates).parameters

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        outputs = self.network.forward_intermediates(pixels, **self.options) if self.options else self.network(pixels)
        layers = []
        for output in outputs:
            if isinstance(output, tuple):
                feature_map, prefix_tokens = output
                layers.append(_flatten_feature_map(feature_map, prefix_tokens[:, :1]))
            else:
                layers.append(_flatten_feature_map(output))
        return layers

    def compute_final_cells(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.network.forward_features(pixels) if self.options else self.network(pixels)[-1]
        if output.ndim == 3:
            return output[:, getattr(self.network, "num_prefix_tokens", 0) :]
        if getattr(self.network, "output_fmt", None) == "NHWC":
            return output.flatten(1, 2)
        return output.flatten(2).transpose(1, 2)


class _OpenClipModule(torch.nn.Module):
    """The adapter of open_clip's own ViT and ResNet. As in timm, a ResNet's stem is its first layer."""

    def __init__(self, network: torch.nn.Module, size: int, depth: int | None) -> None:
        super().__init__()
        self.network = network
        self.layer_indices: list[int] | None = None
        if depth:
            layer_count = len(self.eval()(torch.zeros(1, 3, size, size)))
            self.layer_indices = list(range(min(depth, layer_count)))

    def prepare_export(self) -> "_OpenClipModule":
        """Return the module unchanged, since open_clip's attention is exported as it is."""
        return self

    def _compute_layers(self, pixels: torch.Tensor, indices: list[int] | None) -> list[torch.Tensor]:
        outputs = self.network.forward_intermediates(
            pixels,
            indices=indices,
            stop_early=True,
            normalize_intermediates=True,
            intermediates_only=True,
            output_extra_tokens=True,
        )
        feature_maps = outputs["image_intermediates"]
        class_tokens = outputs.get("image_intermediates_prefix", [None] * len(feature_maps))
        return list(map(_flatten_feature_map, feature_maps, class_tokens))

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        return self._compute_layers(pixels, self.layer_indices)

    def compute_final_cells(self, pixels: torch.Tensor) -> torch.Tensor:
        if not hasattr(self.network, "transformer"):
            return self._compute_layers(pixels, [-1])[0][:, 1:]
        # A feature map would be reshaped to the batch size of `pixels`, which differs after `blocks.resume_from`.
        outputs = self.network.forward_intermediates(
            pixels, indices=[-1], normalize_intermediates=True, intermediates_only=True, output_fmt="NLC"
        )
        return outputs["image_intermediates"][0]


def _load_transformers_weights(directory: Path, config: Any) -> torch.nn.Module:
    from transformers import AutoModel

    if (directory / WEIGHT_FILES[0]).exists() and not any(directory.glob("model.safetensors*")):
        raise InputError(
            f"its {CONFIG_FILE} is for Transformers, but its only safetensors weights are open_clip's. Copy "
            f"{OPEN_CLIP_CONFIG_FILE} and {WEIGHT_FILES[0]} to a separate directory, and set that as model."
        )
    network, loading_info = AutoModel.from_pretrained(
        directory,
        config=config,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    unloaded_names = {*loading_info["missing_keys"], *(name for name, *_ in loading_info["mismatched_keys"])}
    if required_names := sorted(name for name in unloaded_names if not name.startswith(UNUSED_WEIGHT_PREFIXES)):
        raise InputError(f"the checkpoint would leave these weights random: {format_truncated_list(required_names, 3)}")
    return network


class _TransformersModule(torch.nn.Module):
    def __init__(self, directory: Path, size: int, depth: int | None, is_legacy: bool, has_weights: bool) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        with silence_transformers():
            config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
            vision_config = getattr(config, "vision_config", config)
            if config.model_type in TWO_TOWER_MODEL_TYPES:
                config = vision_config
            if config.model_type.startswith("siglip2"):
                raise InputError("SigLIP 2's NaFlex variant is not supported. Use a fixed-resolution checkpoint.")
            if config.model_type == "siglip_vision_model":
                config.vision_use_head = False  # Its attention pooling follows the layers that are read.
            if depth and depth < vars(vision_config).get("num_hidden_layers", 0):
                vision_config.num_hidden_layers = depth
            if has_weights:
                network = _load_transformers_weights(directory, config)
            else:
                network = AutoModel.from_config(config, trust_remote_code=False)
        self.network = getattr(network, "vision_model", network)
        parameters = inspect.signature(self.network.forward).parameters
        if "pixel_values" not in parameters:
            raise InputError(f"it is a {config.model_type} model, which takes no images")
        self.options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in parameters else {}
        patch_size = getattr(vision_config, "patch_size", None)
        self.max_grid_size = size // patch_size if isinstance(patch_size, int) else size
        self.is_legacy = is_legacy
        norm_names = LEGACY_FINAL_NORM_NAMES if is_legacy else FINAL_NORM_NAMES
        norms = (getattr(self.network, name, None) for name in norm_names)
        norm = next(filter(None, norms), None)
        self.final_norm = None if is_legacy and not isinstance(norm, torch.nn.LayerNorm) else norm
        self.first_layer_index = (
            1 if is_legacy or self._returns_embedding(size, getattr(vision_config, "depths", ())) else 0
        )

    def _run_network(self, pixels: torch.Tensor) -> Any:
        return self.network(pixel_values=pixels, output_hidden_states=True, **self.options)

    def _returns_embedding(self, size: int, stage_depths: Sequence[int]) -> bool:
        """Return whether `hidden_states` starts with the first layer's input. In Segformer, it is the output."""
        layer_outputs: list[Any] = []
        layer_lists = (module for module in self.network.modules() if isinstance(module, torch.nn.ModuleList))
        with ExitStack() as hooks:
            for layer in chain.from_iterable(layer_lists):
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: layer_outputs.append(output)))
            states = self._run_network(torch.zeros(1, 3, size, size, dtype=self.network.dtype)).hidden_states
        tensors = (output[0] if isinstance(output, tuple) else output for output in layer_outputs)
        return len(states) != len(stage_depths) and not any(tensor is states[0] for tensor in tensors)

    def prepare_export(self) -> "_TransformersModule":
        """Disable fused attention, as `_TimmModule.prepare_export` does."""
        with silence_transformers():
            self.network.set_attn_implementation("eager")
        return self

    def _arrange_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        """Apply the final norm, and replace the prefix tokens (class token, registers) by one global token."""
        norm = self.final_norm
        weight_shape = getattr(getattr(norm, "weight", None), "shape", None)
        if norm and getattr(norm, "normalized_shape", weight_shape) == (tokens.shape[2],):
            tokens = norm(tokens)
        grid_size = min(math.isqrt(tokens.shape[1]), self.max_grid_size)
        prefix_count = tokens.shape[1] - grid_size**2
        if prefix_count == 1:
            return tokens
        global_token = tokens[:, :1] if prefix_count else tokens.mean(1, keepdim=True)
        return torch.cat([global_token, tokens[:, prefix_count:]], dim=1)

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        outputs = self._run_network(pixels)
        states = outputs.hidden_states[self.first_layer_index :]
        layers = [_flatten_feature_map(state) if state.ndim == 4 else self._arrange_tokens(state) for state in states]
        if not self.is_legacy and states[-1].ndim == 4 and outputs.last_hidden_state.shape == layers[-1].shape:
            layers[-1] = outputs.last_hidden_state  # DINOv3's ConvNeXt gives its last stage as normalised tokens.
        return layers

    def compute_final_cells(self, pixels: torch.Tensor) -> torch.Tensor:
        # `output_hidden_states` is off, since it would attach hooks to the network.
        output = self.network(pixel_values=pixels, **self.options).last_hidden_state
        if output.ndim == 4:
            return output.flatten(2).transpose(1, 2)
        grid_size = min(math.isqrt(output.shape[1]), self.max_grid_size)
        return output[:, -(grid_size**2) :]


def _create_adapter(
    directory: Path, size: int, depth: int | None, is_legacy: bool, has_weights: bool
) -> torch.nn.Module:
    library = detect_library(directory)
    if library == "transformers":
        return _TransformersModule(directory, size, depth, is_legacy, has_weights)
    if library == "timm":
        return _TimmModule(_load_timm_network(directory, size, has_weights), size, depth, is_legacy)
    tower = load_vision_tower(directory, size, has_weights)
    if type(tower).__module__.startswith("open_clip."):
        return _OpenClipModule(tower, size, depth)
    if not hasattr(tower, "forward_intermediates"):
        raise InputError(f"timm's {type(tower).__name__} does not expose its layers")
    return _TimmModule(tower, size, depth, is_legacy)


def limit_torch_threads() -> None:
    """Limit PyTorch to one thread. Each thread that runs a module must call this."""
    register_torch_threads()
    torch.set_num_threads(1)


def load_module(
    name: str, directory: Path, size: int, depth: int | None, is_legacy: bool, has_weights: bool = True
) -> torch.nn.Module:
    """Load a checkpoint as a frozen float32 adapter on the CPU. Several threads may call this function.

    Parameters
    ----------
    name
        The model's name in the config, for error messages.
    directory
        The checkpoint's directory.
    size
        The side length of the input, in pixels.
    depth
        The number of layers needed, or None for all. Later layers are dropped if the library allows it.
    is_legacy
        Whether to reproduce the features that models of formats 1 and 2 were trained on.
    has_weights
        If False, `directory` needs only its `ARCHITECTURE_FILES`, and the weights are random.

    Raises
    ------
    InputError
        If the checkpoint is incomplete, is not an image network, or is not deterministic.
    """
    limit_torch_threads()
    try:
        with _loading_lock, torch.no_grad():
            module = _create_adapter(directory, size, depth, is_legacy, has_weights).float().eval()
            test_input = torch.linspace(-1, 1, 3 * size * size).reshape(1, 3, size, size)
            if not torch.equal(module(test_input)[-1], module(test_input)[-1]):
                raise InputError("its output is not deterministic")
    except Exception as error:  # Each library raises different exception types.
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot load '{name}' with size={size}: {reason}") from error
    return module.requires_grad_(False)
