dataset:
  path: lesions.csv
  images: null
  masks: null
  group: []
  id: null
  image: null
  mask: null
  encoding: null
  missing: error
target:
  column: melanoma
  positive: []
  negative: []
max_side: 1024
preprocess: []
sampling: {type: dense, density: 1}
descriptor: {type: color, space: lab, bins: 25}
delta: 16
encoding: {type: histogram, compress: none, pca: null, assignment: hard, power: 1.0}
fusion: late
classifier: {type: svm, kernel: rbf, C: 1.0, gamma: null}
balance: weights
threshold: {type: cost, miss_weight: 1.5}
validation: {type: kfold, folds: 3, repeats: 1}
sweep:
  K: [4, 8]
select_by: auc
seed: 0
