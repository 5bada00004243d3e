"""Bag-of-features and pattern-analysis experiments on dermoscopy images. For research, not diagnosis."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"
_MODULE_BY_NAME = {
    **dict.fromkeys(["Model", "load_model", "run", "train"], "api.experiments"),
    **dict.fromkeys(["Results", "compare", "load_results"], "api.results"),
    "segment": "api.segmentation",
    "BagOfFeatures": "api.transformer",
    **dict.fromkeys(["Bag", "BagDescriptor", "LesionDescriptor", "PatchDescriptor"], "descriptors.base"),
    **dict.fromkeys(
        ["lesion_descriptor", "patch_descriptor", "preprocessor", "sampler", "segmenter"], "plugins.decorators"
    ),
    "Encoding": "plugins.encodings",
    "InputError": "core.errors",
    "Lesion": "datasets.lesion",
}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    """Import each public name on first use, so that the command line and plug-ins start quickly."""
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"dermbof.{_MODULE_BY_NAME[name]}"), name)
    raise AttributeError(f"module 'dermbof' has no attribute '{name}'")
