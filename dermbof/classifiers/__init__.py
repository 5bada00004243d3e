"""Classifiers, which map one vector per lesion to decision values, and the registries of their config types."""

from dermbof.core.component import Registry

CLASSIFIERS = Registry(
    "plain classifier",
    {
        "svm": "classifiers.svm.Svm",
        "kernel_ridge": "classifiers.kernel_ridge.KernelRidge",
        "knn": "classifiers.knn.Knn",
        "adaboost": "classifiers.adaboost.Adaboost",
        "logistic": "classifiers.logistic.Logistic",
        "random_forest": "classifiers.trees.RandomForest",
        "decision_tree": "classifiers.trees.DecisionTree",
        "gradient_boosting": "classifiers.trees.GradientBoosting",
        "gaussian": "classifiers.gaussian.Gaussian",
        "discriminant": "classifiers.gaussian.Discriminant",
        "naive_bayes": "classifiers.naive_bayes.NaiveBayes",
        "boosted_svm": "classifiers.boosted_svm.BoostedSvm",
        "sklearn": "classifiers.sklearn_adapter.Sklearn",
    },
)
CLASSIFIER_CONFIGS = Registry("classifier", CLASSIFIERS.locations | {"seven_point": "stacking.seven_point.SevenPoint"})
