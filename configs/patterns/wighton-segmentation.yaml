# Wighton: pixel labelling learned from masks, for `dermbof pixels`. Masks of hair or of a structure work alike.
dataset: ../../data/PH2Dataset
descriptor: scale_space
max_side: 256
