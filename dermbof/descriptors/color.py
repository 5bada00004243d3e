"""Colour descriptors: per-channel histograms (Barata et al.), moments, and colour relative to the skin."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from dermbof.datasets.lesion import Lesion
from dermbof.descriptors.base import PatchDescriptor, memoize_per_patches
from dermbof.descriptors.statistics import compute_channel_histograms, compute_patch_moments
from dermbof.io.serialization import Array
from dermbof.preprocess.color_spaces import CHANNEL_RANGES, ColorSpace, convert_color
from dermbof.preprocess.skin import estimate_skin_color
from dermbof.sampling import compute_patch_bounds, translate_patches


class ColorSpaceDescriptor(PatchDescriptor):
    """Base class of descriptors that are computed on each channel of a colour space."""

    uses_color: ClassVar[bool] = True
    space: ColorSpace = Field("lab", description="The colour space.")

    def extract_channels(self, lesion: Lesion, patches: Array) -> tuple[Array, Array]:
        """Convert the bounding box of `patches` to the colour space.

        Returns
        -------
        planes : (3, height, width) array
        local_patches : (n, 3) array
            The patches in the coordinates of `planes`.
        """
        box = compute_patch_bounds(patches)
        return convert_color(box.crop(lesion.rgb), self.space), translate_patches(patches, box)

    def compute_channel_moments(self, lesion: Lesion, patches: Array) -> Array:
        """Return the (n, channels, 3) mean, standard deviation and skew. The array is shared: do not modify it."""

        def compute_moments() -> Array:
            planes, local_patches = self.extract_channels(lesion, patches)
            return np.stack([compute_patch_moments(plane, local_patches) for plane in planes], axis=1)

        return memoize_per_patches(lesion, patches, ("moments", self.space), compute_moments)

    def format_feature_names(self, suffixes: list[str]) -> list[str]:
        """Return `<space>_<channel>_<suffix>` for each channel and each suffix."""
        return [f"{self.space}_{channel}_{suffix}" for channel in CHANNEL_RANGES[self.space] for suffix in suffixes]


class Color(ColorSpaceDescriptor):
    """A histogram per channel, with equal bins over the channel's fixed range. Each sums to 1."""

    bins: int = Field(25, ge=2, le=256, description="Bins per channel.")

    def names(self) -> list[str]:
        return self.format_feature_names([str(bin_index) for bin_index in range(self.bins)])

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 3·bins) fractions of the patch's pixels, in [0, 1], concatenated in channel order."""
        planes, local_patches = self.extract_channels(lesion, patches)
        value_ranges = np.array(list(CHANNEL_RANGES[self.space].values()), float)
        return compute_channel_histograms(planes, value_ranges, local_patches, self.bins)


class ColorMoments(ColorSpaceDescriptor):
    """Each channel's mean, standard deviation and skew (the cube root of the third central moment)."""

    def names(self) -> list[str]:
        return self.format_feature_names(["mean", "std", "skew"])

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 9) features, in each channel's unit. See `compute_patch_moments` for the formulas."""
        return self.compute_channel_moments(lesion, patches).reshape(len(patches), -1)


class RelativeColor(ColorSpaceDescriptor):
    """Each channel's mean minus the value of the surrounding skin, and its standard deviation."""

    def names(self) -> list[str]:
        return self.format_feature_names(["minus_skin", "std"])

    def describe(self, lesion: Lesion, patches: Array) -> Array:
        """Compute (n, 6) features: μ − skin and σ of each channel, in the channel's unit."""
        skin_rgb = np.rint(estimate_skin_color(lesion)).astype(np.uint8)
        skin_color = convert_color(skin_rgb[None, None], self.space).ravel()
        features = self.compute_channel_moments(lesion, patches)[:, :, :2].copy()
        features[:, :, 0] -= skin_color
        return features.reshape(len(patches), -1)
