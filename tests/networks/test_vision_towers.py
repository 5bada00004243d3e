"""CLIP and SigLIP vision towers give the tokens of their library's forward pass, on tiny random networks."""

import json
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xxhash

from dermbof import InputError
from dermbof.descriptors.backbone import Backbone
from dermbof.networks.checkpoints import ARCHITECTURE_FILES, find_checkpoint
from tests.descriptors.test_backbone import (
    SMALL_VIT,
    extract_features,
    isolated_assets,  # noqa: F401
    normalize_test_image,
    randomize_norm_layers,
    save_random_network,
)

pytestmark = pytest.mark.usefixtures("isolated_assets")
SMALL_TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
TIMM_VIT = {"timm_model_name": "test_vit", "timm_model_kwargs": {"img_size": 64}, "timm_model_pretrained": False}
VISION_CONFIGS = {
    "vit": {"layers": 2, "width": 16, "head_width": 8, "patch_size": 16},
    "resnet": {"layers": [1] * 4, "width": 4, "head_width": 8},
    "biomedclip": TIMM_VIT | {"timm_pool": "", "timm_proj": "linear"},
    "siglip": {
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_model_kwargs": {"img_size": 64, "embed_dim": 16, "depth": 2, "num_heads": 2},
        "timm_pool": "map",
        "timm_proj": "none",
    },
    "convnext": {"timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"},
}


def save_open_clip(directory, name):
    """Save a two-tower open_clip checkpoint, and return its vision tower."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model_config = {
        "embed_dim": 16,
        "quick_gelu": True,
        "vision_cfg": VISION_CONFIGS[name] | {"image_size": 64},
        "text_cfg": {"width": 8, "heads": 1, "layers": 1, "vocab_size": 8},
    }
    model = randomize_norm_layers(open_clip.CLIP(**model_config))
    directory.mkdir(exist_ok=True)
    save_file(model.state_dict(), directory / "open_clip_model.safetensors")
    config = {"model_cfg": model_config, "preprocess_cfg": {"mean": [0.4, 0.5, 0.6], "std": [0.2] * 3}}
    (directory / "open_clip_config.json").write_text(json.dumps(config))
    return model.visual


def edit_model_config(directory, section, **changes):
    path = directory / "open_clip_config.json"
    config = json.loads(path.read_text())
    config["model_cfg"][section] |= changes
    path.write_text(json.dumps(config))


def compute_open_clip_cells(tower, pixels):
    """Return the (cells, channels) tokens that the tower's forward pass pools."""
    outputs = []
    if hasattr(tower, "trunk"):
        tokens = tower.trunk.forward_features(pixels)[0]
        return tokens.flatten(1).T if tokens.ndim == 3 else tokens[tower.trunk.num_prefix_tokens :]
    last_module = tower.layer4 if hasattr(tower, "layer4") else tower.ln_post
    with last_module.register_forward_hook(lambda _, __, output: outputs.append(output[0])):
        tower(pixels)
    return outputs[0].flatten(1).T if outputs[0].ndim == 3 else outputs[0][1:]


def check_fine_tuning_interface(directory, pixels, expected_cells, caplog):
    """Check the final cells and their gradient, on an adapter that is rebuilt from the architecture files."""
    from dermbof.networks.modules import load_module

    architecture_directory = directory / "architecture"
    architecture_directory.mkdir()
    for name in ARCHITECTURE_FILES:
        if (directory / name).exists():
            shutil.copy(directory / name, architecture_directory)
    size = pixels.shape[-1]
    caplog.clear()
    with caplog.at_level(logging.WARNING), ThreadPoolExecutor(2) as pool:
        pretrained = pool.submit(load_module, "test", directory, size, None, False)
        rebuilt = pool.submit(load_module, "test", architecture_directory, size, None, False, False).result()
        rebuilt.load_state_dict(pretrained.result().state_dict())
    assert not caplog.records
    cells = rebuilt.requires_grad_().compute_final_cells(pixels)
    np.testing.assert_allclose(cells.detach()[0], expected_cells, atol=1e-4)
    cells.square().sum().backward()
    first_convolution = next(parameter for parameter in rebuilt.parameters() if parameter.ndim == 4)
    assert first_convolution.grad.any()


@pytest.mark.parametrize("name", VISION_CONFIGS)
def test_open_clip_tower_gives_the_library_tokens(tmp_path, caplog, name):
    tower = save_open_clip(tmp_path, name)
    # Building this text tower would fail.
    edit_model_config(tmp_path, "text_cfg", hf_model_name=str(tmp_path / "absent"))
    pixels = normalize_test_image((0.4, 0.5, 0.6), 0.2)
    expected = compute_open_clip_cells(tower, pixels)
    np.testing.assert_allclose(extract_features(tmp_path), expected, atol=1e-4)
    check_fine_tuning_interface(tmp_path, pixels, expected, caplog)
    assert len(extract_features(tmp_path, size=128)) == 4 * len(expected)


def test_open_clip_vit_gives_class_token_and_earlier_blocks(tmp_path):
    tower = save_open_clip(tmp_path, "vit")
    pixels = normalize_test_image((0.4, 0.5, 0.6), 0.2)
    np.testing.assert_allclose(
        extract_features(tmp_path, tokens="class") @ tower.proj.numpy(), tower(pixels), atol=1e-4
    )
    del tower.transformer.resblocks[1]
    np.testing.assert_allclose(extract_features(tmp_path, layers=1), compute_open_clip_cells(tower, pixels), atol=1e-4)


def test_open_clip_vit_is_resized_as_by_the_library(tmp_path):
    import open_clip
    import torch

    from dermbof.networks.modules import load_module

    save_open_clip(tmp_path, "vit")
    tower = open_clip.create_model(f"local-dir:{tmp_path}", force_image_size=96).visual.eval().requires_grad_(False)
    pixels = torch.randn(1, 3, 96, 96)
    actual = load_module("test", tmp_path, 96, None, False).compute_final_cells(pixels)[0]
    np.testing.assert_allclose(actual, compute_open_clip_cells(tower, pixels), atol=1e-4)


def test_open_clip_vit_runs_in_int8_and_records_its_library(workspace):
    save_open_clip(workspace.directory / "network", "vit")
    workspace.edit_table(lambda table: table[:18])
    output_directory = workspace.run_experiment(descriptor={"type": "backbone", "model": "network", "tokens": "class"})
    run_metadata = (output_directory / "run.json").read_text()
    assert json.loads(run_metadata)["networks"][0]["precision"] == "int8"
    assert "open-clip-torch" in run_metadata


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("vit", {"layers": 3}, "weights do not match"),
        ("vit", {"layers": 1}, "weights do not match"),
        ("vit", {"mlp_ratio": 2}, "weights do not match"),
        ("biomedclip", {"timm_model_name": "local-dir:other"}, "refers to another checkpoint"),
        ("biomedclip", {"timm_model_kwargs": {"checkpoint_path": "other.pt"}}, "refers to another checkpoint"),
    ],
)
def test_inconsistent_open_clip_config_is_rejected(tmp_path, name, changes, message):
    save_open_clip(tmp_path, name)
    edit_model_config(tmp_path, "vision_cfg", **changes)
    with pytest.raises(InputError, match=message):
        Backbone(model=str(tmp_path), precision="float32").load_resources()


def test_open_clip_config_is_in_the_digest_only_if_it_is_used(tmp_path):
    def hash_files(*names):
        return xxhash.xxh3_128(b"".join((tmp_path / name).read_bytes() for name in names)).hexdigest()

    save_open_clip(tmp_path, "vit")
    expected = hash_files("open_clip_config.json", "open_clip_model.safetensors")
    assert find_checkpoint(str(tmp_path), None, None).digest == expected
    network = save_random_network(tmp_path, "ViT", **SMALL_VIT)
    expected = hash_files("config.json", "model.safetensors", "open_clip_model.safetensors")
    assert find_checkpoint(str(tmp_path), None, None).digest == expected
    tokens = network(normalize_test_image(0.5, 0.2)).last_hidden_state[0]
    np.testing.assert_allclose(extract_features(tmp_path), tokens[1:], atol=1e-4)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match="to a separate directory"):
        extract_features(tmp_path)


@pytest.mark.parametrize(
    "class_name", ["CLIPModel", "CLIPVisionModel", "CLIPVisionModelWithProjection", "SiglipModel", "SiglipVisionModel"]
)
def test_transformers_tower_gives_the_library_tokens(tmp_path, monkeypatch, caplog, class_name):
    import transformers

    family = "CLIP" if class_name.startswith("CLIP") else "Siglip"
    model_class = getattr(transformers, class_name)
    settings = SMALL_VIT if "Vision" in class_name else {"vision_config": SMALL_VIT, "text_config": SMALL_TEXT}
    model = randomize_norm_layers(model_class(model_class.config_class(**settings)))
    model.save_pretrained(tmp_path)  # Without an image processor, so that the family's normalisation applies.
    monkeypatch.setattr(getattr(transformers, f"{family}TextModel"), "__init__", None)
    processor = getattr(transformers, f"{family}ImageProcessor")()
    pixels = normalize_test_image(processor.image_mean, processor.image_std)
    tower = getattr(model, "vision_model", model)
    tokens = tower(pixels).last_hidden_state[0]
    cells = tokens[1:] if family == "CLIP" else tokens
    expected = tower.post_layernorm(cells) if family == "CLIP" else cells
    np.testing.assert_allclose(extract_features(tmp_path), expected, atol=1e-4)
    check_fine_tuning_interface(tmp_path, pixels, cells, caplog)


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_timm_network_offers_the_fine_tuning_interface(tmp_path, caplog, name):
    import timm

    arguments = {"img_size": 64} if name == "test_vit" else {}
    network = randomize_norm_layers(timm.create_model(name, **arguments))
    timm.models._hub.save_for_hf(network, tmp_path, model_args=arguments, safe_serialization=True)
    pixels = normalize_test_image(0.5, 0.2)
    tokens = network.forward_features(pixels)[0]
    check_fine_tuning_interface(tmp_path, pixels, tokens[1:] if name == "test_vit" else tokens.flatten(1).T, caplog)


def test_timm_config_with_open_clip_weights_ignores_the_pickle(tmp_path):
    import timm

    network = randomize_norm_layers(timm.create_model("test_vit", img_size=64))
    timm.models._hub.save_for_hf(network, tmp_path, model_args={"img_size": 64}, safe_serialization=True)
    expected = extract_features(tmp_path, size=64)
    (tmp_path / "model.safetensors").rename(tmp_path / "open_clip_model.safetensors")
    (tmp_path / "pytorch_model.bin").write_bytes(b"not loadable")
    # A copy forces a second load, since runners are memoized by directory and digest.
    copied_directory = shutil.copytree(tmp_path, tmp_path / "copy")
    np.testing.assert_array_equal(extract_features(copied_directory, size=64), expected)
