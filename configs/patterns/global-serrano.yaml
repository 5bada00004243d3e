# Serrano and Acha: a colour Markov random field and Gaussian maximum likelihood.
dataset: {path: ../../data/tiles, masks: whole}   # A folder of tiles per class. For whole lesions, leave out `masks`.
target: class
descriptor: {type: mrf, space: lab}
delta: 40
encoding: {type: pooled, statistics: mean, compress: log}
classifier: gaussian
threshold: native
sweep:
  descriptor.space: [rgb, yiq, hsv, lab]
