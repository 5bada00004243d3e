# Anantha 2004: NGLDM and Laws' energies. The classifier is our choice.
dataset: ../../../data/PH2Dataset
target: pigment_network
descriptor: network_anantha
classifier: logistic
