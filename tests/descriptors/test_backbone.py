"""The `backbone` descriptor's tokens equal the forward pass of Transformers or timm, on tiny random networks."""

import numpy as np
import pytest
from scipy.spatial.distance import cosine

import dermbof
from dermbof.datasets.lesion import Lesion
from dermbof.descriptors import backbone
from dermbof.descriptors.backbone import Backbone, Dinov2
from dermbof.io.serialization import deserialize_value, serialize_value
from dermbof.model_selection.resource_estimates import PROBE_IMAGE_COUNT
from dermbof.models.persistence import FORMAT_VERSION, MAGIC
from dermbof.networks import inference
from tests.conftest import read_csv

pytestmark = pytest.mark.usefixtures("isolated_assets")
RGB = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
FULL_IMAGE_LESION = Lesion(RGB, np.ones((64, 64), bool))
SMALL_VIT = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
SMALL_VIT |= {"image_size": 64, "patch_size": 16}
SEGFORMER = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "num_attention_heads": [1] * 4}
MOBILE_VIT = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "image_size": 64}
SQUARE_SIZE = {"height": 64, "width": 64}
CENTER_CROP = {"size": {"shortest_edge": 64}, "crop_size": SQUARE_SIZE}


@pytest.fixture(scope="module")
def isolated_assets(tmp_path_factory):
    """Redirect Hugging Face's assets cache to a temporary directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))
        yield


def test_pool_to_grid_averages_a_finer_grid():
    layer = np.arange(17, dtype=np.float32)[:, None] * np.float32([1, -1])
    np.testing.assert_allclose(backbone._pool_to_grid(layer, 2), np.outer([3.5, 5.5, 11.5, 13.5], [1, -1]))


def normalize_test_image(mean, deviation):
    import torch

    return torch.tensor((RGB / 255 - mean) / deviation).permute(2, 0, 1)[None].float()


def randomize_norm_layers(network):
    """Perturb the one-dimensional parameters of `network`, and return it in evaluation mode.

    With its initial parameters a normalisation layer is idempotent, so a test could not detect that it is applied
    twice.
    """
    import torch

    for parameter in network.requires_grad_(False).parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    return network.eval()


def save_random_network(directory, name, **settings):
    """Save a Transformers network of the architecture `name` with its image processor, and return it."""
    import torch
    import transformers

    torch.manual_seed(0)
    network = getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**settings)).eval()
    randomize_norm_layers(network).save_pretrained(directory)
    transformers.ViTImageProcessor(size=SQUARE_SIZE, image_mean=0.5, image_std=0.2).save_pretrained(directory)
    return network


def extract_features(directory, **options):
    descriptor = Backbone(model=str(directory), view="image", **{"precision": "float32"} | options).resolve_checkpoint()
    [bag] = descriptor.bags([FULL_IMAGE_LESION])
    assert len(descriptor.names()) == bag.features.shape[1]
    return bag.features


@pytest.mark.parametrize(
    ("name", "settings", "prefix_token_count"),
    [
        ("ViT", SMALL_VIT, 1),
        ("DeiT", SMALL_VIT, 2),
        ("CLIPVision", SMALL_VIT, 1),
        ("SiglipVision", SMALL_VIT, 0),
        ("Dinov2WithRegisters", SMALL_VIT | {"patch_size": 32, "num_register_tokens": 4}, 5),
        ("DINOv3ViT", SMALL_VIT | {"num_register_tokens": 4}, 5),
        ("DINOv3ConvNext", {"hidden_sizes": [4, 8, 8, 16], "depths": [1] * 4}, 1),
        ("Aimv2Vision", SMALL_VIT, 0),
        ("Segformer", SEGFORMER, 0),
        ("Swin", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4, "image_size": 64}, 0),
        ("ConvNext", {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2}, 0),
    ],
)
def test_transformers_network_gives_its_last_hidden_state(tmp_path, name, settings, prefix_token_count):
    network = save_random_network(tmp_path, name, **settings)
    hidden_state = network(normalize_test_image(0.5, 0.2)).last_hidden_state
    if name == "CLIPVision":  # Transformers normalises only the class token.
        hidden_state = getattr(network, "vision_model", network).post_layernorm(hidden_state)
    tokens = hidden_state[0].numpy()
    tokens = tokens.reshape(len(tokens), -1).T if tokens.ndim == 3 else tokens
    np.testing.assert_allclose(extract_features(tmp_path), tokens[prefix_token_count:], atol=1e-4)
    global_token = tokens[0] if prefix_token_count else tokens.mean(axis=0)
    np.testing.assert_allclose(extract_features(tmp_path, tokens="class")[0], global_token, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "first_index"),
    [
        ("Segformer", SEGFORMER, 0),
        ("PvtV2", SEGFORMER, 0),
        ("MobileViT", MOBILE_VIT, 0),
        ("ResNet", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, 1),
    ],
)
def test_each_convolutional_stage_is_a_layer(tmp_path, name, settings, first_index):
    network = save_random_network(tmp_path, name, **settings)
    stages = network(normalize_test_image(0.5, 0.2), output_hidden_states=True).hidden_states[first_index:]
    for number, stage in enumerate(stages, 1):
        np.testing.assert_allclose(extract_features(tmp_path, layers=number), stage[0].flatten(1).T, atol=1e-4)


def test_dinov3_intermediate_block_gets_the_final_norm(tmp_path):
    network = save_random_network(tmp_path, "DINOv3ViT", **SMALL_VIT, num_register_tokens=4)
    block = network(normalize_test_image(0.5, 0.2), output_hidden_states=True).hidden_states[2]
    np.testing.assert_allclose(extract_features(tmp_path, layers=2), network.norm(block)[0, 5:], atol=1e-4)


def save_timm_with_registers(directory, has_class_token):
    """Save a timm ViT with two register tokens to `directory`, and return its output tokens for `RGB`."""
    import timm

    arguments = {"img_size": 64, "reg_tokens": 2, "class_token": has_class_token, "global_pool": "avg"}
    network = randomize_norm_layers(timm.create_model("test_vit", **arguments))
    timm.models._hub.save_for_hf(network, directory, model_args=arguments, safe_serialization=True)
    return network.forward_features(
        normalize_test_image(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    )[0].numpy()


@pytest.mark.parametrize("has_class_token", [False, True])
def test_register_is_not_used_as_class_token(tmp_path, has_class_token):
    tokens = save_timm_with_registers(tmp_path, has_class_token)
    expected = tokens[0] if has_class_token else tokens[2:].mean(axis=0)
    np.testing.assert_allclose(extract_features(tmp_path, size=64, tokens="class")[0], expected, atol=1e-4)


def test_legacy_outputs_equal_those_of_format_2(tmp_path):
    tokens = save_timm_with_registers(tmp_path / "timm", has_class_token=False)
    actual = extract_features(tmp_path / "timm", size=64, tokens="class", outputs="legacy")
    np.testing.assert_allclose(actual[0], tokens[0], atol=1e-4)
    dinov3 = save_random_network(tmp_path / "dinov3", "DINOv3ViT", **SMALL_VIT)
    dinov3_output = dinov3(normalize_test_image(0.5, 0.2), output_hidden_states=True)
    actual = extract_features(tmp_path / "dinov3", outputs="legacy")
    np.testing.assert_allclose(actual, dinov3_output.hidden_states[-1][0, 1:], atol=1e-4)
    segformer = save_random_network(tmp_path / "segformer", "Segformer", **SEGFORMER)
    segformer_output = segformer(normalize_test_image(0.5, 0.2), output_hidden_states=True)
    actual = extract_features(tmp_path / "segformer", layers=1, outputs="legacy")
    np.testing.assert_allclose(actual, segformer_output.hidden_states[1][0].flatten(1).T, atol=1e-4)


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_resnet", "swin_tiny_patch4_window7_224"])
def test_timm_network_gives_its_forward_features(tmp_path, name):
    import timm

    model_arguments = {"img_size": 64} if name.startswith(("test_vit", "swin")) else {}
    if name.startswith("swin"):
        model_arguments |= {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4}
    network = randomize_norm_layers(timm.create_model(name, **model_arguments))
    timm.models._hub.save_for_hf(network, tmp_path, model_args=model_arguments, safe_serialization=True)
    timm_config = network.pretrained_cfg
    cells = network.forward_features(normalize_test_image(timm_config["mean"], timm_config["std"]))[0].numpy()
    if name == "test_vit":
        np.testing.assert_allclose(extract_features(tmp_path, size=64, tokens="class")[0], cells[0], atol=1e-4)
        cells = cells[1:]
    else:
        cells = cells.reshape(4, -1) if name.startswith("swin") else cells.reshape(len(cells), -1).T
    np.testing.assert_allclose(extract_features(tmp_path, size=64), cells, atol=1e-4)
    assert len(extract_features(tmp_path, size=64, layers=[1, 2], tokens="pooled")) == 1


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Bert", {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}, "takes no images"),
        ("ViTMAE", SMALL_VIT, "not deterministic"),
    ],
)
def test_backbone_rejects_text_and_nondeterministic_networks(workspace, name, settings, message):
    save_random_network(workspace.directory / "network", name, **settings)
    assert message in workspace.run_expecting_input_error(descriptor={"type": "backbone", "model": "network"})


@pytest.mark.deep
def test_int8_approximates_float32_and_is_unaffected_by_truncation(lesion):
    third_layer = Dinov2(layers=[3]).resolve_checkpoint()
    last_layer = Dinov2().resolve_checkpoint()
    assert last_layer.precision == "int8"
    [[truncated_bag]] = last_layer.compute_shared_bags([third_layer], [lesion])
    [[shared_bag], [int8_bag]] = last_layer.compute_shared_bags([third_layer, last_layer], [lesion])
    np.testing.assert_array_equal(truncated_bag.features, shared_bag.features)
    float_descriptor = Dinov2(precision="float32").resolve_checkpoint()
    assert float_descriptor.get_cache_key() != last_layer.get_cache_key()
    [float_bag] = float_descriptor.bags([lesion])
    assert 0.99 < 1 - np.mean(list(map(cosine, int8_bag.features, float_bag.features))) < 0.9999


def test_quantized_weights_cannot_saturate_products():
    from dermbof.networks.quantization import quantize_weights

    weights = np.random.default_rng(0).standard_normal((64, 500))
    integers, steps = quantize_weights(weights)
    assert np.abs(integers[1:].astype(int) + integers[:-1]).max() <= 128
    assert (np.abs(integers * steps - weights) <= steps * 0.501).all()


def test_descriptors_share_one_forward_pass_and_model_stores_precision(workspace, monkeypatch):
    image_count = 18
    workspace.edit_table(lambda table: table[:image_count])
    # The ONNX export takes seconds per transformer block, and two blocks are enough to test truncation.
    save_random_network(workspace.directory / "net", "ViT", **SMALL_VIT | {"num_hidden_layers": 2})
    pooled_descriptor = {"type": "backbone", "model": "net", "tokens": "pooled", "layers": 1}
    expected_directory = workspace.run_experiment("--cache", "other", descriptor=pooled_descriptor)
    expected_scores = read_csv(expected_directory / "predictions.csv").score
    processed_images = []
    run_layers = inference._OnnxRunner.run_layers

    def record_images(runner, images):
        processed_images.extend(images)
        return run_layers(runner, images)

    monkeypatch.setattr(inference._OnnxRunner, "run_layers", record_images)
    sweep = {"descriptor": [pooled_descriptor, pooled_descriptor | {"tokens": "patch", "layers": [1, 2]}]}
    output_directory = workspace.run_experiment(command="sweep", sweep=sweep)
    # The disk space estimate extracts the features of up to PROBE_IMAGE_COUNT images beforehand.
    assert image_count <= len(processed_images) <= image_count + PROBE_IMAGE_COUNT
    assert read_csv(output_directory / "predictions.csv").score[:image_count].equals(expected_scores)

    workspace("train", workspace.write_config(descriptor=pooled_descriptor), "--out", "model")
    [stored_config] = dermbof.load_model("model").config["descriptor"]
    assert (stored_config["precision"], stored_config["size"], stored_config["deviation"]) == ("int8", 64, [0.2] * 3)


@pytest.mark.parametrize(("version", "expected"), [(2, ("legacy", "rgb")), (FORMAT_VERSION, ("library", "bgr"))])
def test_model_keeps_the_outputs_and_channel_order_of_its_format(workspace, version, expected):
    import transformers

    save_random_network(workspace.directory / "net", "ViT", **SMALL_VIT)
    transformers.MobileViTImageProcessor(**CENTER_CROP).save_pretrained(workspace.directory / "net")
    workspace.edit_table(lambda table: table[:18])
    entry = {"type": "backbone", "model": "net", "tokens": "class", "precision": "float32"}
    workspace("train", workspace.write_config(descriptor=entry), "--out", "model")
    content = deserialize_value((workspace.directory / "model").read_bytes().partition(b"\n")[2])
    if version == 2:
        for key in ("outputs", "channels"):
            del content["config"]["descriptor"][0][key]
    (workspace.directory / "model").write_bytes(MAGIC + b"%d\n" % version + serialize_value(content))
    [stored_config] = dermbof.load_model("model").config["descriptor"]
    assert (stored_config["outputs"], stored_config["channels"]) == expected


def test_auto_precision_selects_float32_below_the_cosine_limit(tmp_path, monkeypatch):
    save_random_network(tmp_path, "ViT", **SMALL_VIT)
    monkeypatch.setattr(backbone, "load_quantized_network", lambda _: inference.QuantizedNetwork(b"", [1.0, 1.0, 0.9]))
    precisions = [
        Backbone(model=str(tmp_path), layers=layers).resolve_checkpoint().precision for layers in ([2], [1, 3], [])
    ]
    assert precisions == ["int8", "float32", "float32"]
