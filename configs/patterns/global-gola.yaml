# Gola: edge, morphology and colour rules, with their cut-offs learned by a small tree.
dataset: {path: ../../data/tiles, masks: whole}   # A folder of tiles per class. For whole lesions, leave out `masks`.
target: class
descriptor: gola
classifier: decision_tree
threshold: native
