# Global patterns, for whatever classes the target has. Its members were chosen on the proxy that scores it.
dataset: ../../data/isic2017.csv
target: structure
descriptor:
  - network_sadeghi
  - network_grana
  - gola
  - {type: lbp, radii: [1, 2, 4, 8], encoding: pooled}
  - {type: textons, step: 6, encoding: fisher, K: 16}
delta: 20
classifier: {type: logistic, C: 3}
