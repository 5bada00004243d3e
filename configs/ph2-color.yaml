# Barata et al.'s system with L*a*b* histograms. These are dermbof's defaults, and were not tuned on PH2.
dataset: ../data/PH2Dataset
target: melanoma
descriptor: {type: color, space: lab, bins: 25}
delta: 40
K: 200
classifier: svm
