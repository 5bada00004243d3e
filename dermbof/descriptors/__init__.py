"""Descriptors, which map a lesion to a bag of feature vectors, usually one vector per patch."""

from dermbof.core.component import Registry

CLASSIC_DESCRIPTORS = Registry(
    "descriptor",
    {
        "color": "descriptors.color.Color",
        "color_moments": "descriptors.color.ColorMoments",
        "relative_color": "descriptors.color.RelativeColor",
        "glcm": "descriptors.glcm.Glcm",
        "laws": "descriptors.laws.Laws",
        "gabor": "descriptors.gabor.Gabor",
        "gradient": "descriptors.gradient.Gradient",
        "lbp": "descriptors.lbp.Lbp",
        "bands": "descriptors.bands.Bands",
        "sift": "descriptors.sift.Sift",
        "joined": "descriptors.concatenation.Joined",
        "shape": "descriptors.shape.Shape",
        "backbone": "descriptors.backbone.Backbone",
        "dinov2": "descriptors.backbone.Dinov2",
        "finetune": "descriptors.finetune.Finetune",
        "columns": "descriptors.columns.Columns",
        "scores": "descriptors.scores.Scores",
    },
)
