"""Test whether the false-positive rate of a saved model differs between cameras."""

from dataclasses import dataclass

import numpy as np

from dermbof.core.messages import Message
from dermbof.experiment.results import ConfigurationResult
from dermbof.metrics.bootstrap import ALPHA
from dermbof.metrics.homogeneity import run_homogeneity_test


@dataclass(frozen=True)
class CameraComparison:
    """The error rates of the cameras within one class, and the test of their equality.

    Attributes
    ----------
    rate_name : str
        The name of the compared rate, for messages.
    rates : dict of str to float
        The rate of each camera that has enough images to be tested.
    p_value : float
    """

    rate_name: str
    rates: dict[str, float]
    p_value: float

    def format_range(self) -> str:
        """Return the lowest and the highest rate, each with its camera."""
        cameras = sorted(self.rates, key=self.rates.__getitem__)
        return " to ".join(f"{self.rates[camera]:.0%} ({camera})" for camera in (cameras[0], cameras[-1]))

    def get_warnings(self) -> list[Message]:
        """Return a warning if the rates differ significantly."""
        if self.p_value >= ALPHA:
            return []
        text = (
            f"the {self.rate_name} differs between cameras beyond chance, from {self.format_range()}. The score "
            "depends on the camera or on its case mix, so the pooled metrics may not hold for any one camera."
        )
        return [Message.warning(text)]


def compare_cameras(result: ConfigurationResult) -> CameraComparison | None:
    """Compare the cameras' error rates within one class, or return None if fewer than two cameras can be tested.

    The class is the negative one, or with more than two classes the most frequent one. An error rate over all classes
    would differ between cameras whenever their class frequencies do.
    """
    cameras = result.protocol.cohort.camera_levels
    predictions = result.predictions
    if predictions.is_binary():
        label, rate_name = 0, "false-positive rate"
    else:
        label = int(np.bincount(predictions.truth).argmax())
        rate_name = f"error rate in the class '{result.protocol.samples.classes.names[label]}'"
    class_indices = [camera.indices[predictions.truth[camera.indices] == label] for camera in cameras]
    test = run_homogeneity_test(predictions.predicted[0] != label, result.bootstrap_samples.groups, class_indices)
    if test is None:
        return None
    rates = {cameras[index].value: rate for index, rate in test.proportions.items()}
    return CameraComparison(rate_name, rates, test.p_value)
