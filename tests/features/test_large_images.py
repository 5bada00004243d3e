"""Large JPEG files, which are decoded at a reduced scale, against Pillow's full-size decoding. All are synthetic."""

import io

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from dermbof.cache import Cache
from dermbof.core.errors import InputError
from dermbof.datasets.decoding.image import decode_reduced_image
from dermbof.datasets.records import Record
from dermbof.datasets.synthetic import generate_lesion
from dermbof.features.image_metadata import load_image_metadata
from dermbof.features.image_regions import UnmaskedImage
from dermbof.features.lazy_image import LazyImage
from dermbof.metrics.overlap import compute_dice
from dermbof.preprocess.pipeline import PreprocessingPipeline
from dermbof.segmentation import segment_lesion

WIDTH, HEIGHT = 2901, 1003
SMALL_RGB, SMALL_MASK = generate_lesion(set(), np.random.default_rng(0))
RGB = cv2.resize(SMALL_RGB, (WIDTH, HEIGHT))
MASK = cv2.resize(SMALL_MASK.view(np.uint8), (WIDTH, HEIGHT)) > 0


def encode_jpeg(rgb=RGB, mode="RGB", orientation=1, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    buffer = io.BytesIO()
    Image.fromarray(rgb).convert(mode).save(buffer, "JPEG", quality=95, exif=exif, **options)
    return buffer.getvalue()


def decode_with_pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


JPEG = encode_jpeg()


@pytest.fixture
def jpeg_path(tmp_path):
    (tmp_path / "large.jpg").write_bytes(JPEG)
    return str(tmp_path / "large.jpg")


@pytest.mark.parametrize(("max_side", "factor"), [(None, 1), (1040, 1), (1024, 2), (512, 4), (100, 8)])
@pytest.mark.parametrize(
    "options", [{}, {"orientation": 6, "progressive": True}, {"mode": "L", "orientation": 3}, {"mode": "CMYK"}]
)
def test_reduced_image_matches_the_downscaled_full_image(options, max_side, factor):
    data = encode_jpeg(**options)
    expected = decode_with_pillow(data)
    rgb, full_shape = decode_reduced_image(data, "x", None, False, max_side)
    assert full_shape == expected.shape[:2]
    assert rgb.shape[:2] == tuple(np.ceil(np.divide(full_shape, factor)))
    assert cv2.absdiff(rgb, cv2.resize(expected, rgb.shape[1::-1], interpolation=cv2.INTER_AREA)).mean() < 2


@pytest.mark.parametrize("max_side", [1024, 700, 500, 200])
def test_downscaled_image_keeps_the_fine_texture_of_the_full_image(tmp_path, max_side):
    noise = np.random.default_rng(0).normal(0, 60, (HEIGHT, WIDTH)).astype(np.float32)
    data = encode_jpeg(np.clip(128 + cv2.GaussianBlur(noise, (0, 0), 2), 0, 255).astype(np.uint8))
    (tmp_path / "texture.jpg").write_bytes(data)
    rgb = LazyImage(Record("a", str(tmp_path / "texture.jpg"))).load_downscaled_rgb(max_side)
    expected = cv2.resize(decode_with_pillow(data), rgb.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert cv2.Laplacian(rgb, cv2.CV_32F).std() == pytest.approx(cv2.Laplacian(expected, cv2.CV_32F).std(), rel=0.07)


def test_damage_is_detected_at_a_reduced_scale():
    middle = len(JPEG) // 2
    saved_again = RGB.copy()
    saved_again[-43:] = 128
    for data in (JPEG[:middle], JPEG[:middle] + b"\xff\xd9", encode_jpeg(saved_again)):
        with pytest.raises(InputError, match="damaged"):
            decode_reduced_image(data, "x", None, False, 100)


def test_lesion_does_not_depend_on_the_sizes_that_were_loaded_before(jpeg_path):
    shared_image = LazyImage(Record("a", jpeg_path))
    shared_image.load_rgb()
    for max_side in (2000, 300, 1024):
        lesion = shared_image.load_lesion(PreprocessingPipeline(max_side))
        expected = LazyImage(Record("a", jpeg_path)).load_lesion(PreprocessingPipeline(max_side))
        assert lesion.mask.shape == (round(HEIGHT * max_side / WIDTH), max_side)
        np.testing.assert_array_equal(lesion.rgb, expected.rgb)
        np.testing.assert_array_equal(lesion.mask, expected.mask)


@pytest.mark.parametrize("for_model_format_1_or_2", [False, True])
def test_only_earlier_model_formats_use_the_full_size_pixels(jpeg_path, for_model_format_1_or_2):
    image = LazyImage(Record("a", jpeg_path, for_model_format_1_or_2=for_model_format_1_or_2))
    full_rgb = decode_with_pillow(JPEG)
    expected = cv2.resize(full_rgb, (1024, 354), interpolation=cv2.INTER_AREA)
    assert np.array_equal(image.load_lesion(PreprocessingPipeline()).rgb, expected) == for_model_format_1_or_2
    assert (
        np.array_equal(image.load_mask(), segment_lesion(full_rgb, for_model_format_1_or_2)) == for_model_format_1_or_2
    )


def test_unmasked_image_equals_a_record_without_a_mask(jpeg_path):
    lesion = UnmaskedImage().extract(LazyImage(Record("a", jpeg_path))).load_lesion(PreprocessingPipeline())
    expected = LazyImage(Record("a", jpeg_path, "whole")).load_lesion(PreprocessingPipeline())
    np.testing.assert_array_equal(lesion.rgb, expected.rgb)
    assert lesion.mask.all()


def test_metadata_has_the_file_size_and_the_digest_of_a_lossless_copy(jpeg_path, tmp_path):
    Image.open(jpeg_path).save(tmp_path / "copy.bmp")
    jpeg, copy = (
        load_image_metadata(Cache(tmp_path / "cache"), False, LazyImage(Record("a", path)))
        for path in (jpeg_path, str(tmp_path / "copy.bmp"))
    )
    assert (jpeg.width, jpeg.height) == (WIDTH, HEIGHT)
    assert jpeg.pixel_digest == copy.pixel_digest


def test_polygon_is_rasterized_at_the_file_size(jpeg_path, tmp_path):
    (tmp_path / "large.txt").write_text("0 0.25 0.0 0.5 0.0 0.5 1.0 0.25 1.0\n")
    image = LazyImage(Record("a", jpeg_path, str(tmp_path / "large.txt")))
    assert image.load_mask().shape == (HEIGHT, WIDTH)
    assert np.flatnonzero(image.load_lesion(PreprocessingPipeline()).mask[100]).tolist() == list(range(256, 512))


def test_segment_writes_a_mask_of_the_file_size(workspace, jpeg_path):
    workspace("segment", jpeg_path, "--out", "segmented")
    mask = np.asarray(Image.open(workspace.directory / "segmented/large_segmentation.png")) > 0
    assert mask.shape == (HEIGHT, WIDTH)
    assert compute_dice(mask, MASK) > 0.85
