# The config of format-1.dermbof: every encoding and every plain classifier, on the tests' synthetic lesions.
dataset: lesions.csv
delta: 16
K: 3
descriptor:
  - {type: color, bins: 8, K: 8, classifier: {type: svm, kernel: chi_square}}
  - {type: color_moments, encoding: {type: fisher, pca: 4}, classifier: logistic}
  - {type: laws, encoding: {type: vlad, compress: log}, classifier: knn}
  - {type: glcm, encoding: pooled, classifier: {type: adaboost, rounds: 10}}
  - {type: lbp, encoding: {type: histogram, assignment: soft}, classifier: {type: random_forest, trees: 5}}
  - {type: regions, encoding: {type: mil, concepts: 2}, classifier: {type: discriminant, features: 3}}
  - {type: textons, encoding: pixel_labels, classifier: gaussian}
  - {type: veil_celebi, classifier: decision_tree}
  - {type: shape, classifier: {type: gradient_boosting, rounds: 10}}
  - {type: gradient, bins: 6, delta: [16, 24], classifier: {type: boosted_svm, rounds: 2}}
