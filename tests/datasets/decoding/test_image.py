"""Decoding of each image format, bit depth and colour space."""

import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.dicom import read_patient_id
from dermbof.datasets.decoding.image import decode_image
from tests.datasets.helpers import MASK, RGB, encode_dicom, encode_image


@pytest.mark.parametrize(
    "data",
    [
        *(encode_image(RGB, image_format) for image_format in ("PNG", "BMP", "TIFF")),
        *(
            encode_image(np.dstack([RGB, np.full(MASK.shape, 128, np.uint8)]), image_format)
            for image_format in ("PNG", "TIFF")
        ),
        *(cv2.imencode(suffix, RGB[..., ::-1].astype(np.uint16) * 257)[1].tobytes() for suffix in (".png", ".tif")),
        encode_image(Image.fromarray(RGB).convert("CMYK"), "TIFF"),
    ],
    ids=range(8),
)
def test_lossless_formats_give_same_pixels(data):
    np.testing.assert_array_equal(decode_image(data, "x"), RGB)


def test_palette_and_16_bit_gray_are_converted_to_rgb():
    palette = Image.fromarray(RGB).quantize(64)
    np.testing.assert_array_equal(decode_image(encode_image(palette, "PNG"), "x"), palette.convert("RGB"))
    np.testing.assert_array_equal(
        decode_image(encode_image(RGB[..., 0].astype(np.uint16) * 257, "PNG"), "x")[..., 1], RGB[..., 0]
    )


@pytest.mark.parametrize(
    ("image_format", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGB"), ("PNG", "RGBA"), ("TIFF", "RGB")]
)
def test_exif_rotation_is_applied(image_format, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = encode_image(Image.fromarray(np.rot90(RGB)).convert(mode), image_format, exif=exif)
    assert np.abs(decode_image(data, "x").astype(int) - RGB).mean() < 4


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP", "TIFF"])
def test_truncated_file_is_rejected(image_format):
    data = encode_image(RGB, image_format)
    with pytest.raises(InputError, match=r"cut\.img: .*truncated"):
        decode_image(data[: len(data) * 3 // 4], "cut.img")


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [10_001, 60_000])
def test_oversized_image_is_rejected_from_header(side):
    data = bytearray(encode_image(RGB, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="100 megapixels"):
        decode_image(bytes(data), "x")


def encode_16_bit_image(values, suffix):
    return cv2.imencode(suffix, values.astype(np.uint16))[1].tobytes()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_16_bit_samples_are_scaled_from_configured_bit_depth(bit_depth, suffix):
    np.testing.assert_array_equal(
        decode_image(encode_16_bit_image(np.rint(RGB[..., ::-1] / 255 * (2**bit_depth - 1)), suffix), "x", bit_depth),
        RGB,
    )


@pytest.mark.parametrize("factor", [256, 257])
def test_dark_16_bit_image_is_not_brightened(factor):
    np.testing.assert_array_equal(
        decode_image(encode_16_bit_image((RGB[..., ::-1] // 5).astype(int) * factor, ".png"), "x"), RGB // 5
    )


def test_hot_pixel_does_not_darken_12_bit_image():
    pixels = RGB[..., ::-1].astype(int) * 16
    pixels[0, 0] = 65535
    np.testing.assert_array_equal(decode_image(encode_16_bit_image(pixels, ".png"), "x", 12)[1:], RGB[1:])


def test_alpha_of_12_bit_image_is_ignored():
    pixels = np.dstack([RGB[..., ::-1].astype(int) * 16, np.full(MASK.shape, 65535)])
    np.testing.assert_array_equal(decode_image(encode_16_bit_image(pixels, ".png"), "x", 12), RGB)


@pytest.mark.parametrize("compression", ["zstd", "tiff_lzw", "tiff_adobe_deflate"])
def test_compressed_tiff_is_decoded(compression):
    np.testing.assert_array_equal(decode_image(encode_image(RGB, "TIFF", compression=compression), "x"), RGB)


SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])


def create_display_p3_profile():
    """Return sRGB's ICC profile with its primaries replaced by those of Display P3, as XYZ under D50."""
    primaries = {b"rXYZ": (0.5151, 0.2412, -0.001), b"gXYZ": (0.292, 0.6922, 0.0419), b"bXYZ": (0.1571, 0.0666, 0.7841)}
    profile = bytearray(SRGB_PROFILE)
    for tag, xyz in primaries.items():
        tag_offset = profile.index(tag)
        start = int.from_bytes(profile[tag_offset + 4 : tag_offset + 8]) + 8
        profile[start : start + 12] = np.rint(np.array(xyz) * 65536).astype(">i4").tobytes()
    return bytes(profile)


LINEAR_RGB = np.where(RGB <= 10, RGB / 255 / 12.92, ((RGB / 255 + 0.055) / 1.055) ** 2.4)
RGB_IN_P3 = np.rint(255 * (1.055 * (LINEAR_RGB @ np.linalg.inv(P3_TO_SRGB).T) ** (1 / 2.4) - 0.055)).astype(np.uint8)


def compute_decoding_error(data, path="x"):
    """Return the mean absolute difference between the decoded `data` and `RGB`."""
    return np.abs(decode_image(data, path).astype(int) - RGB).mean()


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "WEBP"])
def test_wide_gamut_is_converted_and_srgb_is_unchanged(image_format):
    data = encode_image(RGB_IN_P3, image_format, lossless=True, icc_profile=create_display_p3_profile())
    assert compute_decoding_error(data) < 0.5
    assert compute_decoding_error(encode_image(RGB_IN_P3, image_format, lossless=True)) > 3
    assert compute_decoding_error(encode_image(RGB, image_format, lossless=True, icc_profile=SRGB_PROFILE)) == 0


def test_adobe_rgb_declared_in_exif_is_converted():
    to_xyz = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
    from_xyz = np.array([[2.04159, -0.56501, -0.34473], [-0.96924, 1.87597, 0.04156], [0.01344, -0.11836, 1.01517]])
    adobe_rgb = np.rint(255 * (LINEAR_RGB @ (from_xyz @ to_xyz).T) ** (256 / 563)).astype(np.uint8)
    exif = Image.Exif()
    # Adobe RGB is declared as an uncalibrated ColorSpace with the InteroperabilityIndex "R03".
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    jpeg_options = {"quality": 100, "subsampling": 0}
    assert compute_decoding_error(encode_image(adobe_rgb, "JPEG", exif=exif, **jpeg_options)) < 1
    assert compute_decoding_error(encode_image(adobe_rgb, "JPEG", **jpeg_options)) > 3


def test_heic_orientation_and_icc_profile_are_applied():
    heic = pillow_heif.from_pillow(Image.fromarray(np.ascontiguousarray(np.rot90(RGB_IN_P3))))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    buffer = io.BytesIO()
    heic.save(buffer, quality=-1, chroma=444, icc_profile=create_display_p3_profile(), exif=exif.tobytes())
    assert compute_decoding_error(buffer.getvalue(), "x.heic") < 1


JPEG = encode_image(RGB, "JPEG", subsampling=1)


def test_dicom_photometric_interpretations_give_same_colors():
    data = encode_dicom(RGB, "RGB", JPEG)  # YBR_FULL_422, as in ISIC 2020.
    expected = decode_image(JPEG, "x.jpg")
    np.testing.assert_array_equal(decode_image(data, "x.dcm"), pydicom.dcmread(io.BytesIO(data)).pixel_array)
    np.testing.assert_allclose(decode_image(data, "x.dcm").astype(int), expected, atol=1)
    np.testing.assert_array_equal(decode_image(data, "x.dcm", for_model_format_1_or_2=True), expected)
    assert compute_decoding_error(encode_dicom(RGB, "RGB"), "x.DCM") == 0
    data = encode_dicom(np.array(Image.fromarray(RGB).convert("YCbCr")), "YBR_FULL")
    assert compute_decoding_error(data, "x.dcm") < 1.5
    assert compute_decoding_error(encode_dicom(RGB_IN_P3, "RGB", ICCProfile=create_display_p3_profile()), "x.dcm") < 0.5
    gray = decode_image(encode_dicom(255 - RGB[..., 0], "MONOCHROME1"), "x.dcm")
    np.testing.assert_array_equal(gray[..., 2], RGB[..., 0])


def test_jpeg_with_harmless_warnings_matches_pillow():
    expected = np.asarray(Image.open(io.BytesIO(JPEG)))
    scan_offset = JPEG.index(b"\xff\xda")
    padded = JPEG[:-2] + bytes(8) + JPEG[-2:]
    for data in (JPEG, JPEG + b"trailer", JPEG[:scan_offset] + b"\0\0" + JPEG[scan_offset:], padded):
        np.testing.assert_array_equal(decode_image(data, "x"), expected)


TRUNCATED_JPEG = JPEG[: len(JPEG) // 2] + b"\xff\xd9"


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (TRUNCATED_JPEG, "x.jpg", "damaged"),
        (JPEG[:1200] + JPEG[1700:], "x.jpg", "damaged"),
        (JPEG[:1200] + bytes(500) + JPEG[1700:], "x.jpg", "damaged"),
        (encode_image(Image.open(io.BytesIO(TRUNCATED_JPEG)), "PNG"), "x.png", "damaged"),
        (encode_dicom(RGB, "RGB", TRUNCATED_JPEG), "x.dcm", "damaged"),
        (encode_dicom(np.stack([RGB, RGB]), "RGB"), "x.dcm", "2 frames"),
        (bytes(128) + b"DICM", "x.dcm", "not a readable DICOM"),
        (encode_image(RGB[:1, :1], "PNG"), "x.png", "1×1 pixels"),
        (encode_image(RGB // 200, "PNG"), "x.png", "black"),
        (encode_image(RGB, "PNG", icc_profile=b"nonsense"), "x.png", "profile is damaged"),
    ],
    ids=range(10),
)
def test_damaged_or_degenerate_image_is_rejected(data, name, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        decode_image(data, name)


RGB_16 = RGB.astype(np.uint16) * 256 + np.random.default_rng(0).integers(256, size=RGB.shape, dtype=np.uint16)


def encode_tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **{"photometric": "rgb"} | options)
    return buffer.getvalue()


@pytest.mark.parametrize("pixels", [RGB, RGB_16], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True},
        {"tile": (32, 32)},
        {"rowsperstrip": 7},
        {"compression": "packbits"},
        *({"compression": name, "predictor": True} for name in ("lzw", "zlib", "zstd")),
    ],
    ids=str,
)
def test_every_tiff_layout_gives_the_same_pixels(pixels, planarconfig, has_alpha, options):
    if has_alpha:
        pixels = np.dstack([pixels, np.full_like(pixels[..., 0], 100)])
    stored = pixels.transpose(2, 0, 1) if planarconfig == "separate" else pixels
    np.testing.assert_array_equal(decode_image(encode_tiff(stored, planarconfig=planarconfig, **options), "x"), RGB)


@pytest.mark.parametrize("pixels", [RGB, RGB_16], ids=["8 bits", "16 bits"])
def test_tiff_orientation_and_inversion_are_applied(pixels):
    np.testing.assert_array_equal(decode_image(encode_tiff(np.rot90(pixels), extratags=[(274, "H", 1, 6)]), "x"), RGB)
    inverted = encode_tiff(~pixels[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(decode_image(inverted, "x")[..., 1], RGB[..., 0])


def test_16_bit_tiff_has_its_icc_profile_applied():
    data = encode_tiff(RGB_IN_P3.astype(np.uint16) * 257, iccprofile=create_display_p3_profile())
    assert compute_decoding_error(data) < 0.5


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_tiff(RGB_16)[:30_000], "truncated"),
        (encode_tiff(RGB.astype(np.float32)), "float32 pixels"),
        (encode_tiff(RGB_16, photometric="minisblack", planarconfig="contig"), "MINISBLACK with 3 samples"),
    ],
    ids=["truncated", "float", "multichannel"],
)
def test_invalid_high_depth_tiff_is_rejected(data, message):
    with pytest.raises(InputError, match=message):
        decode_image(data, "x")


def encode_png_with_sbit(pixels, significant_bits):
    data = encode_16_bit_image(pixels[..., ::-1], ".png")
    chunk = b"sBIT" + bytes([significant_bits] * 3)
    return data[:33] + struct.pack(">I", 3) + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


def encode_12_bit_dicom(pixels):
    return encode_dicom(pixels, "RGB", BitsStored=12, HighBit=11)


@pytest.mark.parametrize("exposure_divisor", [1, 4, 16])
@pytest.mark.parametrize(
    "encode",
    [
        encode_12_bit_dicom,
        lambda pixels: encode_tiff(pixels, extratags=[(281, "H", 3, (4095,) * 3)]),
        lambda pixels: encode_tiff(pixels, bitspersample=12),
        lambda pixels: encode_png_with_sbit(pixels << 4, 12),
        lambda pixels: encode_png_with_sbit(pixels, 12),
    ],
    ids=["BitsStored", "MaxSampleValue", "BitsPerSample", "sBIT", "sBIT with unscaled samples"],
)
def test_bit_depth_in_file_header_overrides_configured_bit_depth(encode, exposure_divisor):
    data = encode((RGB_16 >> 4) // exposure_divisor)
    np.testing.assert_array_equal(decode_image(data, "x", bit_depth=14), RGB // exposure_divisor)


def test_max_sample_value_equal_to_image_maximum_is_ignored():
    dark_pixels = RGB_16 // 4
    data = encode_tiff(dark_pixels, extratags=[(281, "H", 1, int(dark_pixels.max()))])
    np.testing.assert_array_equal(decode_image(data, "x"), RGB // 4)


def test_values_above_bit_depth_are_rejected():
    with pytest.raises(InputError, match=r"bit depth of 12\. Set dataset\.bit_depth .* to 16"):
        decode_image(encode_tiff(RGB_16), "x", bit_depth=12)


def test_format_2_decoding_infers_the_bit_depth_per_image():
    np.testing.assert_array_equal(decode_image(encode_tiff(RGB_16 // 4), "x", for_model_format_1_or_2=True), RGB)


def encode_heic(pixels, **options):
    buffer = io.BytesIO()
    mode = "RGB" if pixels.dtype == np.uint8 else "RGB;16"
    heic = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    heic.save(buffer, quality=-1, chroma=444, save_nclx_profile=True, matrix_coefficients=6, **options)
    return buffer.getvalue()


def test_heic_nclx_profile_is_converted():
    data = encode_heic(RGB_IN_P3, color_primaries=12, transfer_characteristics=13)
    assert compute_decoding_error(data) < 1
    assert np.abs(decode_image(data, "x", for_model_format_1_or_2=True).astype(int) - RGB_IN_P3).mean() < 1


def test_10_bit_heic_with_a_linear_transfer_is_converted():
    linear = np.rint(65535 * LINEAR_RGB).astype(np.uint16)
    assert compute_decoding_error(encode_heic(linear, color_primaries=1, transfer_characteristics=8)) < 1.5


def test_hdr_heic_is_rejected():
    with pytest.raises(InputError, match="transfer_characteristics=16"):
        decode_image(encode_heic(RGB, color_primaries=9, transfer_characteristics=16), "x")


def test_dicom_is_recognised_by_content(tmp_path):
    path = tmp_path / "IM000001"
    path.write_bytes(encode_dicom(RGB, "RGB", PatientID="P7"))
    assert compute_decoding_error(path.read_bytes(), str(path)) == 0
    assert read_patient_id(str(path)) == "P7"
    assert compute_decoding_error(encode_image(RGB, "PNG"), "x.dcm") == 0


def encode_rgb_jpeg_without_markers():
    """Return a JPEG stream for which only the DICOM header declares that the components are RGB."""
    data = encode_image(Image.frombytes("YCbCr", RGB.shape[1::-1], RGB.tobytes()), "JPEG", quality=95, subsampling=0)
    return data[:2] + data[4 + int.from_bytes(data[4:6]) :]


ADOBE_YCBCR_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x01"


@pytest.mark.parametrize(
    ("jpeg", "photometric"),
    [
        (encode_rgb_jpeg_without_markers(), "RGB"),
        (encode_image(RGB, "JPEG", quality=95, keep_rgb=True), "RGB"),
        (JPEG[:2] + ADOBE_YCBCR_MARKER + JPEG[2:], "YBR_FULL_422"),
    ],
    ids=["RGB without markers", "RGB with an Adobe marker", "YCbCr with an Adobe marker"],
)
def test_baseline_jpeg_in_dicom_has_true_colors(jpeg, photometric):
    assert compute_decoding_error(encode_dicom(RGB, "RGB", jpeg, PhotometricInterpretation=photometric)) < 4


def test_lossless_jpeg_in_dicom_is_decoded_or_error_names_the_missing_package():
    frame = imagecodecs.jpeg8_encode(RGB, lossless=True, predictor=1, outcolorspace="RGB")
    dataset = pydicom.dcmread(io.BytesIO(encode_dicom(RGB, "RGB", frame)))
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    dataset.PhotometricInterpretation = "RGB"
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    if pydicom.pixels.get_decoder(pydicom.uid.JPEGLosslessSV1).is_available:
        assert compute_decoding_error(buffer.getvalue()) == 0
    else:
        with pytest.raises(InputError, match=r"pylibjpeg-libjpeg>=[\d.]+\)$"):
            decode_image(buffer.getvalue(), "x")
