# 90 configurations: five descriptors, three δ, two K and three classifiers, all with their default parameters.
dataset: ../data/PH2Dataset
threshold: native
duplicates: exact
sweep:
  descriptor: [color, glcm, laws, gabor, gradient]
  delta: [20, 40, 60]
  K: [100, 200]
  classifier: [knn, svm, adaboost]
