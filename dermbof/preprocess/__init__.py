"""Preprocessing steps and augmentations, and the image operations that segmentation and the detectors share."""

from dermbof.core.component import Registry

PREPROCESSING_STEPS = Registry(
    "preprocessing step",
    {
        "color_constancy": "preprocess.color_constancy.ColorConstancy",
        "hair": "preprocess.artifacts.Hair",
        "reflections": "preprocess.artifacts.Reflections",
        "skin_tone": "preprocess.color_constancy.SkinTone",
        "field_scale": "preprocess.rescaling.FieldOfViewScale",
        "lesion_scale": "preprocess.rescaling.LesionScale",
    },
)
AUGMENTATIONS = Registry(
    "alteration",  # The name of this registry's definition in the config's JSON Schema.
    {
        "flips": "preprocess.augmentation.Flips",
        "turns": "preprocess.augmentation.Rotation",
        "color": "preprocess.augmentation.Color",
        "sharpness": "preprocess.augmentation.Sharpness",
        "scale": "preprocess.augmentation.Scale",
    },
)
