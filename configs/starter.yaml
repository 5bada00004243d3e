# A commented starter. Only `dataset` is required; the other values are the defaults.

# A release folder (PH2, ISIC, HAM10000, Derm7pt), a folder per class, or a table with an `image` column.
# A path is relative to this file.
dataset: ../data/PH2Dataset

# A label column. Where the positive class is not obvious: {column: dx, positive: [mel, bcc]}
target: melanoma

# One descriptor, or a list to fuse. Others: color_moments, glcm, laws, gabor, gradient, lbp, shape, ...
descriptor: {type: color, space: lab, bins: 25}
delta: 40   # δ: the side of a patch, in pixels
K: 200      # visual words

# Others: knn, adaboost, logistic, random_forest, ...
classifier: svm
validation: {type: kfold, folds: 10}

# `dermbof sweep` runs every combination:
# sweep:
#   delta: [20, 40, 60]
#   classifier: [svm, knn]

# `dermbof run` chooses these inside each training fold:
# tune:
#   classifier.C: [0.1, 1, 10]
