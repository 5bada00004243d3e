"""Tiny random networks, and synthetic images whose class is the colour of a square at a known position."""

import shutil

import numpy as np
import pandas as pd

from dermbof.datasets.images import encode_image
from tests.conftest import Workspace, read_csv
from tests.descriptors.test_backbone import SMALL_VIT, randomize_norm_layers, save_random_network
from tests.networks.test_vision_towers import save_open_clip

IMAGE_COUNT = 36
IMAGE_SHAPE = (96, 144)
LESION_CENTER, LESION_RADIUS = np.array([92, 50]), 34
SQUARE_CENTER, SQUARE_SIDE = np.array([106, 38]), 18
"""The centres are (x, y). The square is off both axes of the lesion, so that a mirrored or transposed map misses it."""
SQUARE_COLORS = (None, (20, 60, 250), (20, 240, 40))
"""By class index. Class 0 has no square."""
TRANSFORMERS_SETTINGS = {
    "ConvNext": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 2], "layer_scale_init_value": 0.5},
    "ViT": SMALL_VIT,
    "CLIPVision": SMALL_VIT,
    "SiglipVision": SMALL_VIT,
}
TIMM_ARGUMENTS = {
    "test_efficientnet": {},
    "test_vit": {"img_size": 64, "depth": 3},
    "densenet121": {"growth_rate": 4, "block_config": [2, 2]},
}
OPEN_CLIP_NAMES = ("open_clip-vit", "open_clip-resnet", "open_clip-siglip")
NETWORK_NAMES = (*TRANSFORMERS_SETTINGS, "test_efficientnet", "test_vit", *OPEN_CLIP_NAMES)
"""The networks that support `trainable_blocks`."""


def save_timm_network(directory, name):
    """Save a random timm network whose batch normalisation, if any, has statistics that suit its weights."""
    import timm
    import torch

    torch.manual_seed(0)
    network = timm.create_model(name, **TIMM_ARGUMENTS[name])
    with torch.no_grad():
        for _ in range(20):
            network(torch.randn(4, 3, 1, 1) + torch.randn(4, 3, 64, 64))
    randomize_norm_layers(network)
    timm.models._hub.save_for_hf(network, directory, model_args=TIMM_ARGUMENTS[name], safe_serialization=True)


def save_network(directory, name):
    """Save the random network `name`, and return `directory`."""
    if name in TRANSFORMERS_SETTINGS:
        save_random_network(directory, name, **TRANSFORMERS_SETTINGS[name])
    elif name in TIMM_ARGUMENTS:
        save_timm_network(directory, name)
    else:
        save_open_clip(directory, name.removeprefix("open_clip-"))
    return directory


def generate_image(label, rng):
    """Return the RGB image and the mask of a brown disc, with the square of class `label`."""
    y, x = np.indices(IMAGE_SHAPE)
    mask = np.hypot(x - LESION_CENTER[0], y - LESION_CENTER[1]) < LESION_RADIUS
    rgb = np.where(mask[..., None], (160, 110, 74), (226, 184, 164)) * rng.uniform(0.9, 1.1)
    if label:
        left, top = SQUARE_CENTER - SQUARE_SIDE // 2
        rgb[top : top + SQUARE_SIDE, left : left + SQUARE_SIDE] = SQUARE_COLORS[label]
    texture = np.kron(rng.normal(0, 8, np.array(IMAGE_SHAPE) // 8), np.ones((8, 8)))
    return np.clip(rgb + texture[..., None] + rng.normal(0, 4, rgb.shape), 0, 255).astype(np.uint8), mask


def generate_dataset_files(seed, prefix="synthetic"):
    """Return the files of a data set by relative path. `melanoma` is any square, and `dx` is the class."""
    rng = np.random.default_rng(seed)
    files, rows = {}, []
    for index in range(IMAGE_COUNT):
        label = index % 3
        image_id = f"{prefix}_{index:03}"
        image_path, mask_path = f"images/{image_id}.png", f"masks/{image_id}_segmentation.png"
        files[image_path], files[mask_path] = (encode_image(image, ".png") for image in generate_image(label, rng))
        rows.append(
            {
                "id": image_id,
                "image": image_path,
                "mask": mask_path,
                "melanoma": int(label > 0),
                "dx": ("plain", "blue", "green")[label],
                "age": rng.integers(20, 80),
                "split": "test" if index >= IMAGE_COUNT - 12 else "train",
            }
        )
    return files | {"lesions.csv": pd.DataFrame(rows).to_csv(index=False)}


def create_entry(**settings):
    """Return a `descriptor` entry that fine-tunes the workspace's network for a few steps."""
    return {"type": "finetune", "model": "network", "size": 32, "epochs": 2, "batch_size": 8} | settings


class NetworkWorkspace(Workspace):
    """A `Workspace` whose config fine-tunes the directory `network` on a holdout."""

    def write_config(self, **overrides):
        defaults = {"descriptor": create_entry(), "validation": "holdout", "duplicates": "exact"}
        return super().write_config(**defaults | overrides)

    def compute_scores(self, *options, **overrides):
        """Run the config, and return the scores by id."""
        return read_scores(self.run_experiment(*options, **overrides))

    def replace_network(self, name):
        """Replace the directory `network` by the random network `name`."""
        shutil.rmtree(self.directory / "network")
        save_network(self.directory / "network", name)


def read_scores(directory):
    return read_csv(directory / "predictions.csv").set_index("id").score.sort_index()


def read_auc(directory):
    return read_csv(directory / "summary.csv").auc[0]
