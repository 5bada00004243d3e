# Situ: multi-instance learning on five regions, its boosted form, and the whole-lesion baseline.
dataset: ../../data/PH2Dataset
target: blue_whitish_veil
descriptor: {type: regions, count: 5}
encoding: mil
classifier: svm
sweep:
  - classifier: [svm, boosted_svm]
  - {descriptor.count: 1, encoding: {type: pooled, statistics: mean}}
