"""Creation of a segmenter without a config, for `segment`."""

from typing import Any

from dermbof.config.loader import load_raw_config, validate_config
from dermbof.datasets.segmenter import Segmenter


def create_segmenter(segmenter: Any, plugins: Any = ()) -> Segmenter:
    """Return the component for a value of the config key `segmenter`, given the value of `plugins`."""
    raw_config = load_raw_config({"dataset": ".", "plugins": plugins, "segmenter": segmenter})
    return validate_config(raw_config).segmenter
