# Betta and Di Leo: median difference with a Fourier mask. A decision tree stands in for C4.5.
dataset: ../../../data/PH2Dataset
target: pigment_network
descriptor: network_betta
classifier: decision_tree
