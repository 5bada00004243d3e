# Di Leo 2009: colour regions. Logistic regression stands in for the logistic model tree.
dataset: ../../../data/PH2Dataset
target: regression
descriptor: regression_di_leo
classifier: logistic
