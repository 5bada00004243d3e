# One run with the default pipeline. Like the peer, it fits no threshold and does not search for near-duplicates.
dataset: ../data/PH2Dataset
threshold: native
duplicates: exact
