"""The built-in segmenter as a config component."""

from typing import ClassVar

from dermbof.core.component import Registry
from dermbof.core.hashing import hash_source_code
from dermbof.datasets.segmenter import Segmenter
from dermbof.io.serialization import Array
from dermbof.segmentation import segment_lesion

SEGMENTERS = Registry("segmenter", {"builtin": "segmentation.builtin.BuiltinSegmenter"})


class BuiltinSegmenter(Segmenter):
    """A threshold on the contrast to the skin, refined by three pretrained perceptrons."""

    is_builtin: ClassVar[bool] = True

    def get_cache_key(self) -> str:
        return hash_source_code(__name__)

    def segment(self, rgb: Array) -> Array:
        return segment_lesion(rgb)


BUILTIN_SEGMENTER = BuiltinSegmenter.model_construct()
