"""Reading DICOM files with pydicom."""

import io

import numpy as np
from PIL import ExifTags

from dermbof.core.errors import InputError
from dermbof.datasets.decoding.header import check_size, open_image
from dermbof.datasets.decoding.jpeg import decode_jpeg_strictly
from dermbof.datasets.decoding.raster import Raster

HEADER_LENGTH = 132


def has_dicom_prefix(data: bytes) -> bool:
    """Return whether `data` starts with a DICOM preamble and prefix (PS3.10, section 7.1)."""
    return data[128:HEADER_LENGTH] == b"DICM"


def _is_dicom_file(path: str) -> bool:
    """Check the prefix without pydicom, which is slow to import."""
    try:
        with open(path, "rb", buffering=0) as file:
            return has_dicom_prefix(file.read(HEADER_LENGTH))
    except OSError:
        return False


def is_dicom_image(path: str) -> bool:
    """Return whether the file `path` is a DICOM image. A DICOMDIR, a report or a presentation state has no `Rows`."""
    if not _is_dicom_file(path):
        return False
    import pydicom

    try:
        return "Rows" in pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["Rows"])
    except Exception:  # pydicom raises many exception types. `read_dicom` reports the damaged file.
        return True


def read_patient_id(path: str) -> str:
    """Return the PatientID, or an empty string if the file `path` is not DICOM, has none, or is unreadable."""
    if not _is_dicom_file(path):
        return ""
    import pydicom

    try:
        return str(pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["PatientID"]).get("PatientID") or "")
    except Exception:  # pydicom raises many exception types. `read_dicom` reports the damaged file.
        return ""


def read_dicom(data: bytes, path: str, for_model_format_1_or_2: bool = False) -> Raster:
    """Decode a single-frame DICOM file.

    Parameters
    ----------
    data : bytes
        The file's content.
    path : str
        The file's name in error messages.
    for_model_format_1_or_2 : bool
        Whether to convert a baseline JPEG from YCbCr with libjpeg, whose rounding differs from pydicom's.

    Returns
    -------
    Raster
    """
    import pydicom

    try:
        dataset = pydicom.dcmread(io.BytesIO(data))
        check_size(dataset.Columns, dataset.Rows, path)
        if (frame_count := int(dataset.get("NumberOfFrames") or 1)) > 1:
            raise InputError(
                f"{path}: the DICOM file has {frame_count} frames. Save the one to use as a separate file."
            )
        profile = dataset.get("ICCProfile")
        photometric = dataset.PhotometricInterpretation
        if dataset.file_meta.TransferSyntaxUID == pydicom.uid.JPEGBaseline8Bit:
            frame = next(pydicom.encaps.generate_frames(dataset.PixelData, number_of_frames=1))
            with open_image(frame, path) as image:
                decode_jpeg_strictly(frame)
                profile = image.info.get("icc_profile") or profile
                if for_model_format_1_or_2 and photometric.startswith("YBR"):
                    return Raster(np.array(image), 8, profile, image.getexif().get(ExifTags.Base.Orientation, 1))
                # Pillow returns RGB for a stream with an Adobe marker, which pydicom 3.0 would convert a second time.
                dataset.pixel_array_options(decoding_plugin="pillow", as_rgb="adobe_transform" not in image.info)
        pixels = dataset.pixel_array
        bit_depth = dataset.BitsStored
        if photometric == "PALETTE COLOR":
            pixels = pydicom.pixels.apply_color_lut(pixels, dataset)[..., :3]
            bit_depth = dataset.RedPaletteColorLookupTableDescriptor[2]
        elif photometric == "MONOCHROME1":  # Zero is white.
            pixels = (2**bit_depth - 1 - pixels).astype(pixels.dtype)
    except InputError:
        raise
    except Exception as error:  # pydicom raises many exception types. For a missing codec, it names the packages.
        raise InputError(f"{path}: not a readable DICOM image ({' '.join(str(error).split())})") from error
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{path}: its pixels are {pixels.dtype}, but must be uint8 or uint16")
    return Raster(pixels, min(bit_depth, 8 * pixels.itemsize), profile)
