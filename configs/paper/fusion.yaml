# Colour with texture, fused early and late.
dataset: ../../data/PH2Dataset
select_by: cost
sweep:
  descriptor: [[color, laws], [color, gabor], [color, gradient], [color, glcm], [color, laws, gradient]]
  fusion: [early, late]
  delta: [20, 40, 60]
  classifier: [knn, svm, adaboost]
