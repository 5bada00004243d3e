"""Encodings, which map each lesion's bag of patch vectors to one vector of fixed length.

A bag is the set of feature vectors of one lesion's patches. In array shapes, d is the length of a patch vector, D the
length of an encoded vector, and K the number of visual words (cluster centres) in a codebook.
"""

from dermbof.core.component import Registry

ENCODINGS = Registry(
    "encoding",
    {
        "histogram": "encoding.histogram.Histogram",
        "pooled": "encoding.pooled.Pooled",
        "vlad": "encoding.vlad.Vlad",
        "fisher": "encoding.fisher.Fisher",
        "mil": "encoding.mil.Mil",
        "pixel_labels": "encoding.pixel_labels.PixelLabels",
        "labeller": "supervised_encoding.instance_classifier.Labeller",
        "roc_thresholds": "supervised_encoding.roc_thresholds.RocThresholds",
    },
)
