"""A network's input preprocessing matches its timm config or its Transformers image processor."""

import json

import numpy as np
import pytest

from dermbof.core.errors import InputError
from dermbof.networks.inference import NetworkSpec
from dermbof.networks.input_config import IMAGENET_INPUT, read_input_config
from tests.conftest import write_files
from tests.descriptors.test_backbone import CENTER_CROP, RGB, SQUARE_SIZE


@pytest.fixture(autouse=True)
def isolated_assets(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            {"architecture": "x", "pretrained_cfg": {"input_size": [3, 96, 96], "mean": [0.5] * 3, "std": [1, 2, 3]}},
            (96, (0.5, 0.5, 0.5), (1, 2, 3), "rgb"),
        ),
        ({"vision_config": {"image_size": 32}}, (32, *IMAGENET_INPUT[1:])),
    ],
)
def test_read_input_config_without_an_image_processor(tmp_path, config, expected):
    write_files(tmp_path, {"config.json": json.dumps(config)})
    assert read_input_config(tmp_path) == expected


@pytest.mark.parametrize("is_nested", [False, True], ids=["preprocessor_config", "processor_config"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CLIP", CENTER_CROP),
        ("Siglip", {"size": SQUARE_SIZE}),
        ("EfficientNet", {"size": SQUARE_SIZE, "image_std": [0.47, 0.48, 0.49], "include_top": True}),
        ("EfficientNet", {"size": SQUARE_SIZE, "rescale_offset": True, "include_top": False}),
        ("MobileViT", CENTER_CROP),
        ("ViT", {"size": SQUARE_SIZE, "do_rescale": False, "do_normalize": False}),
    ],
)
def test_network_input_equals_the_image_processor_output(tmp_path, name, settings, is_nested):
    import transformers

    processor = getattr(transformers, f"{name}ImageProcessor")(**settings)
    if is_nested:
        nested_config = {"image_processor": json.loads(processor.to_json_string())}
        write_files(tmp_path, {"processor_config.json": json.dumps(nested_config)})
    else:
        processor.save_pretrained(tmp_path)
    write_files(tmp_path, {"config.json": "{}"})
    network = NetworkSpec(name, None, read_input_config(tmp_path), is_legacy=False)
    expected = processor(RGB, return_tensors="np")["pixel_values"][0]
    np.testing.assert_allclose(network.preprocess_image(RGB), expected, rtol=1e-5, atol=1e-4)


def test_read_input_config_rejects_an_unknown_image_processor(tmp_path):
    write_files(tmp_path, {"config.json": "{}", "preprocessor_config.json": '{"image_processor_type": "Absent"}'})
    with pytest.raises(InputError, match="Set size, mean, deviation and channels"):
        read_input_config(tmp_path)
