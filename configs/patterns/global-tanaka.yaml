# Tanaka: six families of texture features, with discriminant selection inside each fold.
dataset: {path: ../../data/tiles, masks: whole}   # A folder of tiles per class. For whole lesions, leave out `masks`.
target: class
descriptor: tanaka
delta: 48
encoding: {type: pooled, statistics: mean}
classifier: {type: discriminant, features: 35}
threshold: native
