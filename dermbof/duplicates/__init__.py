"""Near-duplicate detection: transformed copies of an image, and repeated acquisitions of the same skin.

`keypoints` describes each image, `lsh` finds candidate pairs in about linear time, and `verification` registers and
compares each candidate pair. `perceptual_hash` is a compact alternative, with which a saved model recognises its
training images. docs/data.md has the measured accuracy.
"""
