# Grana 2006: ridge lines, meshes and eight sectors. The classifier is our choice.
dataset: ../../../data/PH2Dataset
target: pigment_network
descriptor: network_grana
classifier: logistic
