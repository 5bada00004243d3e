# Mirzaalian 2012: tubularness flux through border bands, and an SVM.
dataset: ../../../data/PH2Dataset
target: streaks
descriptor: streaks_mirzaalian
classifier: svm
