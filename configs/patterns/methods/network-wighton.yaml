# Wighton 2011: pixel labelling learned from image labels.
dataset: ../../../data/PH2Dataset
target: pigment_network
descriptor: scale_space
classifier: logistic
encoding: pixel_labels
