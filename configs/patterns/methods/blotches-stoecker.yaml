# Stoecker 2005: six blotch indices. Logistic regression stands in for the neural network.
dataset: ../../../data/PH2Dataset
target: melanoma
descriptor: blotches_stoecker
classifier: logistic
sweep:
  descriptor.color: [relative, absolute]
