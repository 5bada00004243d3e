# The classifiers' own parameters, on one colour and one texture descriptor.
dataset: ../../data/PH2Dataset
select_by: cost
sweep:
  - descriptor: &descriptor [color, laws]
    classifier: knn
    classifier.k: [5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25]
    classifier.distance: [euclidean, chi_square, kolmogorov, kullback_leibler]
  - descriptor: *descriptor
    classifier: svm
    classifier.kernel: [rbf, linear, chi_square, intersection]
    classifier.C: [0.1, 1, 10, 100]
  - descriptor: *descriptor
    classifier: adaboost
    classifier.rounds: [10, 30, 100, 300]
  - descriptor: *descriptor
    classifier: [knn, svm, adaboost]
    balance: [weights, oversample, none]
