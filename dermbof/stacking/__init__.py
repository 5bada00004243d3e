"""From decision values to predictions: stacking, calibration, thresholds, the 7-point checklist and adaptation."""

from dermbof.core.component import Registry

THRESHOLDS = Registry(
    "threshold",
    {
        "cost": "stacking.thresholds.Cost",
        "sensitivity": "stacking.thresholds.Sensitivity",
        "native": "stacking.thresholds.Native",
    },
)
