"""Pattern analysis: detectors, which give a structure's mask and named measures, and global-pattern descriptors.

A measure is a named scalar feature of a lesion. A plane is a (height, width) array. In the detectors, lengths are in
pixels of the `crop.Crop`, and "brightness" is the logarithm of green that `crop.compute_brightness` returns.
"""

from dermbof.core.component import Registry

DETECTORS = Registry(
    "detector",
    {
        "network_curvature": "patterns.curvature.NetworkCurvature",
        "network_sadeghi": "patterns.network_holes.NetworkSadeghi",
        "network_barata": "patterns.network_lines.NetworkBarata",
        "network_betta": "patterns.network_lines.NetworkBetta",
        "network_shrestha": "patterns.network_texture.NetworkShrestha",
        "network_anantha": "patterns.network_texture.NetworkAnantha",
        "network_grana": "patterns.network_lines.NetworkGrana",
        "dots_curvature": "patterns.curvature.DotsCurvature",
        "dots_skrovseth": "patterns.dots.DotsSkrovseth",
        "dots_yoshino": "patterns.dots.DotsYoshino",
        "dots_di_leo": "patterns.dots.DotsDiLeo",
        "streaks_curvature": "patterns.curvature.StreaksCurvature",
        "streaks_sadeghi": "patterns.streaks.StreaksSadeghi",
        "streaks_betta": "patterns.streaks_contour.StreaksBetta",
        "streaks_mirzaalian": "patterns.tubularness.StreaksMirzaalian",
        "veil_relative": "patterns.relative_color.VeilRelative",
        "veil_celebi": "patterns.veil.VeilCelebi",
        "veil_arroyo": "patterns.veil.VeilArroyo",
        "veil_di_leo": "patterns.color_regions.VeilDiLeo",
        "regression_relative": "patterns.relative_color.RegressionRelative",
        "regression_di_leo": "patterns.color_regions.RegressionDiLeo",
        "pigmentation_di_leo": "patterns.color_regions.PigmentationDiLeo",
        "blotches_stoecker": "patterns.blotches.BlotchesStoecker",
        "blotches_khan": "patterns.blotches.BlotchesKhan",
        "blotches_madasu": "patterns.blotches.BlotchesMadasu",
        "hypopigmentation_dalal": "patterns.hypopigmentation.HypopigmentationDalal",
        "vessels_betta": "patterns.vessels.VesselsBetta",
    },
)

GLOBAL_PATTERN_DESCRIPTORS = Registry(
    "descriptor",
    {
        "mrf": "patterns.mrf.Mrf",
        "tanaka": "patterns.tanaka.Tanaka",
        "gola": "patterns.gola.Gola",
        "textons": "patterns.filter_banks.Textons",
        "scale_space": "patterns.filter_banks.ScaleSpace",
        "regions": "patterns.regions.Regions",
    },
)
