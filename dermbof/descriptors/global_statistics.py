"""Global image statistics for out-of-distribution detection, independent of a model's configured descriptors."""

from typing import ClassVar

import cv2
import numpy as np

from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import LesionDescriptor
from dermbof.preprocess.color_spaces import convert_color
from dermbof.preprocess.filters import compute_percentiles

THUMBNAIL_SIDE = 64
COLOR_PERCENTILES = (3, 30, 70, 97)
EDGE_PERCENTILES = (10, 50, 90)


class GlobalImageStatistics(LesionDescriptor):
    """Colour, edge and asymmetry statistics that separate dermoscopic images from other images."""

    is_slow: ClassVar[bool] = False

    def measure(self, lesion: Lesion) -> dict[str, float]:
        """Compute 8 measures for each L*a*b* channel I of a thumbnail of the full image. The mask is ignored.

        The measures are the `COLOR_PERCENTILES` of I; log(p + 0.05) for the `EDGE_PERCENTILES` p of |∂I/∂x| + |∂I/∂y|;
        and the mean absolute difference between I and its rotation by 180°.
        """
        intermediate = cv2.resize(lesion.rgb, (4 * THUMBNAIL_SIDE, 4 * THUMBNAIL_SIDE))
        thumbnail = cv2.resize(intermediate, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
        measures: dict[str, float] = {}
        for channel, plane in zip("lab", convert_color(thumbnail, "lab"), strict=True):
            for percent, value in zip(COLOR_PERCENTILES, compute_percentiles(plane, COLOR_PERCENTILES), strict=True):
                measures[f"{channel}_{percent}"] = value
            edge_magnitude = np.abs(np.diff(plane, axis=0)[:, 1:]) + np.abs(np.diff(plane, axis=1)[1:])
            log_percentiles = np.log(compute_percentiles(edge_magnitude, EDGE_PERCENTILES) + 0.05)
            for percent, value in zip(EDGE_PERCENTILES, log_percentiles, strict=True):
                measures[f"{channel}_edge_{percent}"] = value
            measures[f"{channel}_asymmetry"] = np.abs(plane - plane[::-1, ::-1]).mean()
        return measures
