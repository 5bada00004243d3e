"""Versions of the libraries that results depend on, for cache keys and `run.json`."""

from contextlib import suppress
from importlib import metadata

import cv2

CORE_LIBRARIES = (
    "numpy",
    "scipy",
    "numba",
    "scikit-learn",
    "scikit-image",
    "pillow",
    "pi-heif",
    "pydicom",
    "simplejpeg",
    "tifffile",
    "imagecodecs",
)
DEEP_LEARNING_LIBRARIES = ("torch", "transformers", "timm", "open-clip-torch", "onnxruntime", "onnxscript")


def get_installed_versions(names: tuple[str, ...]) -> dict[str, str]:
    """Return the version of each distribution in `names` that is installed.

    Versions come from package metadata, since importing scikit-learn takes as long as a small run.
    """
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


# OpenCV has several distribution names, so its version is read from the module.
LIBRARY_VERSIONS = get_installed_versions(CORE_LIBRARIES) | {"opencv": cv2.__version__}
