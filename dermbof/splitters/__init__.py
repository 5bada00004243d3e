"""Splitters: cross-validation schemes, grouped inner folds and undersampling."""

from dermbof.core.component import Registry

VALIDATIONS = Registry(
    "validation",
    {
        "kfold": "splitters.schemes.Kfold",
        "leave_one_out": "splitters.schemes.LeaveOneOut",
        "holdout": "splitters.schemes.Holdout",
        "by_column": "splitters.schemes.ByColumn",
    },
)
