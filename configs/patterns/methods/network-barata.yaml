# Barata 2012: directional filters, the topology of the lines, and boosting.
dataset: ../../../data/PH2Dataset
target: pigment_network
descriptor: network_barata
classifier: adaboost
