"""Decoding and validation of raster and LabelMe masks."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.mask import check_aspect_ratio, decode_mask
from dermbof.datasets.images import resize_mask
from dermbof.metrics.overlap import compute_dice
from tests.datasets.helpers import MASK, RGB, encode_image

Y, X = np.ogrid[-45:45, -60:60]
BORDER = ndimage.binary_dilation(MASK, iterations=2) & ~ndimage.binary_erosion(MASK, iterations=2)


def encode_png(values):
    return encode_image(np.asarray(values).astype(np.uint8), "PNG")


def colorize_mask(inside, outside):
    return np.where(MASK[..., None], inside, outside).astype(np.uint8)


@pytest.mark.parametrize(
    "data",
    [
        encode_image(MASK, "BMP"),
        *(
            encode_image(np.where(MASK, inside, outside).astype(np.uint8), "PNG")
            for inside, outside in ((1, 0), (200, 100), (0, 255))
        ),
        encode_image(MASK.astype(np.uint16), "PNG"),
        encode_image(MASK.astype(np.float32), "TIFF"),
        encode_image(MASK.astype(np.uint8) * 255, "JPEG", quality=60),
        encode_image(colorize_mask((255, 0, 0), (0, 0, 0)), "PNG"),
        encode_image(colorize_mask((0, 0, 255), (255, 0, 0)), "PNG"),
        encode_image(colorize_mask((0, 0, 0, 255), (0, 0, 0, 0)), "PNG"),
        encode_image(Image.fromarray(colorize_mask((255, 255, 255), (0, 0, 0))).quantize(2), "PNG"),
    ],
    ids=range(11),
)
def test_mask_encodings_give_same_mask(data):
    np.testing.assert_array_equal(decode_mask(data, "x"), MASK)


def test_lesion_that_fills_image_is_not_inverted():
    y, x = np.ogrid[-45:45, -60:60]
    mask = np.hypot(y, x) < 70
    np.testing.assert_array_equal(decode_mask(encode_image(mask, "PNG"), "x"), mask)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_empty_mask_is_rejected(mode):
    with pytest.raises(InputError, match=r"m\.png: the mask is empty"):
        decode_mask(encode_image(Image.new("RGB", (9, 9)).convert(mode), "PNG"), "m.png")


def test_mask_can_differ_in_size_but_not_aspect_ratio():
    check_aspect_ratio((576, 767, 3), (288, 384), "image", "mask")
    np.testing.assert_array_equal(resize_mask(MASK.repeat(3, 0).repeat(3, 1), MASK.shape), MASK)
    with pytest.raises(InputError, match="mask is 90×120, but its image image is 120×90"):
        check_aspect_ratio((90, 120, 3), (120, 90), "image", "mask")


def encode_paletted_png(indices):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0, *[224, 224, 192] * 254])
    return encode_image(image, "PNG")


@pytest.mark.parametrize(
    "data",
    [
        encode_png(np.where(BORDER, 255, MASK)),
        encode_png(np.where(BORDER, 2, MASK)),
        encode_png(np.where(BORDER, 3, 2 - MASK)),
        encode_png(np.where(BORDER, 128, 255 * MASK)),
        encode_paletted_png(np.where(BORDER, 255, MASK)),
        encode_png(255 * ndimage.gaussian_filter(MASK * 1.0, 3)),
        encode_png(np.abs(255 * MASK - np.random.default_rng(0).uniform(0, 18, MASK.shape))),
        encode_png(255 * (MASK & ~ndimage.binary_erosion(MASK, iterations=2))),
    ],
    ids=["void 255", "void 2", "trimap", "grey edge", "palette", "blurred", "probabilities", "outline"],
)
def test_border_and_soft_edge_do_not_change_lesion(data):
    assert compute_dice(decode_mask(data, "x"), MASK) > 0.99


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("lesion_value", [255, 0])
def test_thin_frame_is_removed(width, lesion_value):
    framed_mask = np.pad(MASK[width:-width, width:-width], width, constant_values=True)
    np.testing.assert_array_equal(
        decode_mask(encode_png(np.where(framed_mask, lesion_value, 255 - lesion_value)), "x"), MASK
    )


@pytest.mark.parametrize("lesion_value", [255, 0])
@pytest.mark.parametrize(
    "region", [np.hypot(Y, X) < 58, np.hypot(Y, X) < 70, np.hypot(Y, X - 25) < 62, np.hypot(Y - 25, X - 40) < 12]
)
def test_large_or_off_center_lesion_is_found_in_either_polarity(region, lesion_value):
    framed_mask = np.pad(region[1:-1, 1:-1], 1, constant_values=True)
    assert compute_dice(decode_mask(encode_png(framed_mask), "x"), region) > 0.99
    np.testing.assert_array_equal(
        decode_mask(encode_png(np.where(region, lesion_value, 255 - lesion_value)), "x"), region
    )


THREE_REGIONS = MASK + 2 * (np.hypot(Y - 33, X - 48) < 10)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_png(RGB), "not a binary mask"),
        (encode_image(RGB[..., 1], "JPEG"), "not a binary mask"),
        (encode_png(np.where(MASK[..., None], 0.5 * RGB + (0, 127, 0), RGB)), "not a binary mask"),
        (encode_png(np.where(MASK[..., None], (255, 0, 0), RGB)), "not a binary mask"),
        (encode_png(RGB * MASK[..., None]), "not a binary mask"),
        (encode_png(np.pad(MASK[6:-6, 9:-9], ((6, 6), (9, 9)), constant_values=True)), "within a margin"),
        (encode_png(THREE_REGIONS), "the values 0, 1, 2"),
        (
            encode_image(np.choose(THREE_REGIONS, [0, 120, 255]).astype(np.uint8), "JPEG", quality=98),
            "three regions|not a binary mask",
        ),
        (encode_png(np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)])[THREE_REGIONS]), "3 colours"),
        (encode_image(np.where(MASK, np.nan, 0).astype(np.float32), "TIFF"), "NaN or infinite"),
    ],
    ids=range(10),
)
def test_non_binary_or_ambiguous_mask_is_rejected(data, message):
    with pytest.raises(InputError, match=f"m.png: .*({message})"):
        decode_mask(data, "m.png")


def encode_labelme(*shapes):
    shape_objects = [
        {"label": label, "shape_type": shape_type, "points": points} for label, shape_type, points in shapes
    ]
    return json.dumps({"shapes": shape_objects, "imageWidth": 120, "imageHeight": 90}).encode()


OUTLINE = cv2.findContours(MASK.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][:, 0].tolist()
BOX = [[20, 12], [2, 3]]


def test_labelme_lesion_shapes_are_rasterized():
    for other_shapes in ([], [("ruler", "rectangle", BOX)], [("a", "line", BOX)]):
        data = encode_labelme(("Nevus", "polygon", OUTLINE), *other_shapes)
        assert compute_dice(decode_mask(data, "x.json"), MASK) > 0.99
    data = encode_labelme(("lesion", "rectangle", BOX), ("b", "polygon", OUTLINE))
    assert decode_mask(data, "x.json").sum() == 19 * 10
    disc = decode_mask(encode_labelme(("a", "circle", [[60, 45], [60, 65]])), "x.json")
    assert compute_dice(disc, np.hypot(Y, X) <= 20) > 0.97


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_labelme(), "empty"),
        (encode_labelme(("a", "polygon", OUTLINE), ("b", "rectangle", BOX)), "which of a, b is the lesion"),
        (b'{"shapes": 1}', "not a readable LabelMe file"),
    ],
)
def test_invalid_labelme_file_is_rejected(data, message):
    with pytest.raises(InputError, match=message):
        decode_mask(data, "x.json")
