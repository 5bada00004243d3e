# Shrestha 2010: co-occurrence statistics at five distances, with one of its six classifiers.
dataset: ../../../data/PH2Dataset
target: pigment_network
descriptor: network_shrestha
classifier: random_forest
