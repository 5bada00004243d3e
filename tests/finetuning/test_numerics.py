"""The gradients, the augmentation and the sampling of fine-tuning, against independent oracles."""

from unittest.mock import Mock

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from dermbof.descriptors.finetune import Finetune
from dermbof.finetuning import optimization
from dermbof.finetuning.augmentation import FLIP_AXES, augment_images, convert_pixels, sample_parameters
from dermbof.finetuning.depthwise import accelerate_depthwise_gradients
from dermbof.finetuning.inference import compute_cell_embeddings, predict_samples
from dermbof.finetuning.network import FineTunedNetwork, load_frozen_blocks, read_architecture_files
from dermbof.finetuning.training import Recipe, Trainer, WeightedSamples, draw_epoch
from tests.finetuning.helpers import NETWORK_NAMES, generate_image, save_network

SIZE = 64
IDENTITY_PARAMETERS = np.float32([1, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 0])
IMAGES = np.random.default_rng(0).integers(256, size=(10, SIZE, SIZE, 3), dtype=np.uint8)
CACHED_INPUTS = IMAGES.reshape(len(IMAGES), 1, -1)


@pytest.fixture(scope="module")
def resolve_descriptor(tmp_path_factory):
    """A function from a network's name and settings to its `Finetune`. Each network is saved once."""
    root = tmp_path_factory.mktemp("networks")

    def resolve(name, **settings):
        if not (root / name).exists():
            save_network(root / name, name)
        return Finetune(model=str(root / name), size=SIZE, **settings).resolve_checkpoint()

    return resolve


def create_network(descriptor, head_scale=1):
    network = FineTunedNetwork.from_checkpoint(descriptor.get_architecture(), descriptor.find_checkpoint(), "cpu")
    weight = head_scale * np.random.default_rng(0).normal(0, 0.2, (network.channel_count, 3))
    network.set_head(np.zeros(network.channel_count), weight, np.zeros(3))
    return network


def train_one_step(network):
    samples = WeightedSamples(np.arange(3), np.arange(3), np.ones(3), np.ones(3))
    Trainer(network, Recipe(1, 4, 0.01, 1, 4), CACHED_INPUTS.__getitem__, samples, samples, 0, Mock()).train()


@pytest.mark.parametrize(
    ("kernel_size", "stride", "padding", "has_bias"),
    [(3, 1, 1, False), (3, 2, 1, True), (5, 2, 0, False), (7, 1, 3, True), (1, 2, 0, True), (2, 3, 2, False)],
)
def test_depthwise_gradients_equal_those_of_pytorch(kernel_size, stride, padding, has_bias):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(5, 5, kernel_size, stride, padding, groups=5, bias=has_bias)
    inputs = torch.randn(2, 5, 6, 9, requires_grad=True)
    outputs = layer(inputs)
    output_gradient = torch.randn_like(outputs)
    expected = torch.autograd.grad(outputs, [inputs, *layer.parameters()], output_gradient)
    accelerate_depthwise_gradients(layer)
    assert type(layer) is not torch.nn.Conv2d
    actual = torch.autograd.grad(layer(inputs), [inputs, *layer.parameters()], output_gradient)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"dilation": 2},
        {"padding": "same"},
        {"padding": (1, 0)},
        {"padding": 1, "padding_mode": "reflect"},
        {"out_channels": 8},
        {"groups": 2},
    ],
    ids=str,
)
def test_other_convolutions_keep_the_gradient_of_pytorch(settings):
    layer = torch.nn.Conv2d(**{"in_channels": 4, "out_channels": 4, "kernel_size": 3, "groups": 4} | settings)
    accelerate_depthwise_gradients(layer)
    assert type(layer) is torch.nn.Conv2d


def test_sharded_gradients_equal_those_of_the_whole_batch(resolve_descriptor, monkeypatch):
    monkeypatch.setattr(optimization, "select_compute_dtype", lambda _: torch.float32)
    descriptor = resolve_descriptor("test_efficientnet")
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(3, size=len(IMAGES)), rng.random(len(IMAGES), np.float32)
    augmentations = sample_parameters(len(IMAGES), 1, rng)

    with monkeypatch.context() as patch:
        patch.setattr("dermbof.finetuning.network.accelerate_depthwise_gradients", lambda _: None)
        reference = create_network(descriptor)
    logits = reference(augment_images(convert_pixels(torch.tensor(IMAGES)), torch.tensor(augmentations)))
    losses = functional.cross_entropy(
        logits, torch.tensor(labels), reduction="none", label_smoothing=optimization.LABEL_SMOOTHING
    )
    expected_loss = losses @ torch.tensor(weights)
    expected_loss.backward()
    torch.nn.utils.clip_grad_norm_(reference.get_trainable_parameters(), optimization.MAX_GRADIENT_NORM)

    network = create_network(descriptor)
    batch = optimization.Batch(IMAGES.reshape(len(IMAGES), -1), augmentations, labels, weights)
    loss = optimization.Optimizer(network, map, 4).run_step(batch, 0)
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-4)
    actual, expected = ([item.grad for item in model.get_trainable_parameters()] for model in (network, reference))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


def test_identity_parameters_leave_an_image_unchanged():
    images = convert_pixels(torch.tensor(IMAGES[:1]))
    torch.testing.assert_close(
        augment_images(images, torch.tensor(IDENTITY_PARAMETERS[None])), images, atol=2e-4, rtol=0
    )


def test_warp_equals_scipy_and_color_jitter_0_keeps_the_colors():
    parameters = sample_parameters(len(IMAGES), 0, np.random.default_rng(0))
    actual = augment_images(convert_pixels(torch.tensor(IMAGES)), torch.tensor(parameters)).numpy()
    y, x = (2 * np.indices((SIZE, SIZE)) + 1) / SIZE - 1
    for image, affine, actual_channels in zip(IMAGES, parameters[:, :6].reshape(-1, 2, 3), actual, strict=True):
        columns, rows = (np.tensordot(affine, [x, y, np.ones_like(x)], 1) + 1) * SIZE / 2 - 0.5
        for channel, actual_channel in zip(image.transpose(2, 0, 1) / 255, actual_channels, strict=True):
            expected = scipy.ndimage.map_coordinates(channel, [rows, columns], order=1, mode="reflect")
            np.testing.assert_allclose(actual_channel, expected, atol=2e-4)


def test_strongest_color_jitter_stays_in_range_and_half_of_the_images_are_mirrored():
    parameters = sample_parameters(200, 3, np.random.default_rng(0))
    images = augment_images(convert_pixels(torch.tensor(IMAGES[[0] * 200, :8, :8])), torch.tensor(parameters))
    assert ((images >= 0) & (images <= 1)).all()
    assert 0.4 < np.mean(np.linalg.det(parameters[:, :6].reshape(-1, 2, 3)[:, :, :2]) < 0) < 0.6


@given(
    st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=30), min_size=2, max_size=4),
    st.integers(1, 2000),
    st.integers(0, 100),
)
def test_epoch_balances_classes_and_counts_each_lesion_once(image_counts_by_class, draw_count, seed):
    """`image_counts_by_class` has, for each class, the number of images of each lesion."""
    lesion_counts = np.array([len(counts) for counts in image_counts_by_class])
    image_counts = np.concatenate(image_counts_by_class)
    labels = np.repeat(np.repeat(np.arange(len(lesion_counts)), lesion_counts), image_counts)
    lesion_weights = 1 / np.repeat(image_counts, image_counts)
    samples = WeightedSamples(np.arange(len(labels)), labels, lesion_weights, 1 / lesion_counts[labels])
    positions, loss_weights = draw_epoch(samples, draw_count, np.random.default_rng(seed))
    assert len(positions) == draw_count

    # Each image's total weight is within one draw of its share of its lesion's share of its class's share.
    expected = draw_count / len(lesion_counts) / lesion_counts[labels] * lesion_weights
    draw_weights = np.sqrt(lesion_counts).sum() / len(lesion_counts) / np.sqrt(lesion_counts[labels])
    np.testing.assert_allclose(loss_weights, draw_weights[positions])
    assert (np.abs(np.bincount(positions, loss_weights, len(labels)) - expected) < draw_weights + 1e-9).all()


def test_training_learns_from_a_zero_head(resolve_descriptor):
    rng = np.random.default_rng(0)
    labels = np.arange(24) % 2
    inputs = [generate_image(label, rng)[0][14:78, 64:128].reshape(1, -1) for label in labels]
    training, validation = (
        WeightedSamples(indices, labels[indices], *np.ones((2, len(indices))))
        for indices in np.split(np.arange(24), [16])
    )
    network = create_network(resolve_descriptor("test_efficientnet"), head_scale=0)
    losses = Trainer(network, Recipe(20, 8, 0.003, 0, 4), inputs.__getitem__, training, validation, 0, Mock()).train()
    assert losses[-1][1] < 0.5 * np.log(2)
    logits = predict_samples(network, inputs.__getitem__, validation.indices).logits
    np.testing.assert_array_equal(logits.argmax(axis=1), validation.labels)


def test_training_changes_every_used_parameter_and_no_batch_statistic(resolve_descriptor):
    network = create_network(resolve_descriptor("test_efficientnet"))
    initial_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    train_one_step(network)
    changed = {name for name, tensor in network.state_dict().items() if not tensor.equal(initial_state[name])}
    assert changed == {name for name, _ in network.named_parameters() if ".classifier." not in name}


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_frozen_and_trainable_blocks_compose_to_the_whole_network(resolve_descriptor, name):
    whole_network = create_network(resolve_descriptor(name))
    images = convert_pixels(torch.tensor(IMAGES[:3]))
    parameter_counts = []
    for block_count in (1, 2):
        descriptor = resolve_descriptor(name, trainable_blocks=block_count)
        frozen_blocks = load_frozen_blocks(descriptor.get_architecture(), descriptor.find_checkpoint(), "cpu")
        network = create_network(descriptor)
        with torch.no_grad():
            torch.testing.assert_close(network(frozen_blocks(images)), whole_network(images), atol=1e-4, rtol=1e-4)
        parameter_counts.append(len(network.get_trainable_parameters()))
    assert 2 < parameter_counts[0] < parameter_counts[1] < len(whole_network.get_trainable_parameters())


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_trained_network_is_rebuilt_from_its_files_and_its_cells_average_to_its_embedding(resolve_descriptor, name):
    descriptor = resolve_descriptor(name)
    network = create_network(descriptor)
    train_one_step(network)
    with torch.no_grad():
        images = convert_pixels(torch.tensor(IMAGES[:1]))
        expected = torch.stack([network(images.flip(axes)) for axes in FLIP_AXES]).mean(0)

    files = read_architecture_files(descriptor.find_checkpoint())
    rebuilt = FineTunedNetwork.from_files(descriptor.get_architecture(), files, "cpu")
    rebuilt.load_weights(network.serialize_weights())
    outputs = predict_samples(rebuilt, CACHED_INPUTS.__getitem__, np.arange(1))
    np.testing.assert_allclose(outputs.logits, expected, atol=1e-4)
    cells = compute_cell_embeddings(rebuilt, CACHED_INPUTS[0])
    np.testing.assert_allclose(cells.mean((0, 1)), outputs.embeddings[0], atol=1e-4)
