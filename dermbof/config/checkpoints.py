"""The config key `checkpoints`, which pins the weights of pretrained networks by model name."""

from collections.abc import Iterable

from pydantic import Field

from dermbof.core.component import ConfigModel
from dermbof.descriptors.base import Descriptor
from dermbof.descriptors.network import NetworkDescriptor


class CheckpointPin(ConfigModel):
    """The weights to use for one network. It applies to the descriptors that name this model and set no `digest`."""

    model: str = Field(description="The descriptors' `model`.")
    requested: str | None = Field(None, description="The descriptors' `revision`, if they set one.")
    revision: str | None = Field(None, description="The commit on the hub. A local directory has none.")
    digest: str = Field(description="The expected digest of the weights; other weights are rejected.")


def resolve_descriptor(
    descriptor: Descriptor, pins: Iterable[CheckpointPin]
) -> tuple[Descriptor, CheckpointPin | None]:
    """Resolve the checkpoint of `descriptor`, to the weights that `pins` has for it, if any.

    Returns
    -------
    descriptor : Descriptor
    pin : CheckpointPin or None
        The pin that selects the same weights again. None without a network, or if `descriptor` sets its `digest`.
    """
    if not isinstance(descriptor, NetworkDescriptor) or descriptor.digest:
        return descriptor.resolve_checkpoint(), None
    model, requested = descriptor.model, descriptor.revision
    pin = next((pin for pin in pins if (pin.model, pin.requested) == (model, requested)), None)
    pinned_values = {"revision": pin.revision, "digest": pin.digest} if pin else {}
    resolved = descriptor.model_copy(update=pinned_values).resolve_checkpoint()
    if not resolved.digest:  # The weights are unavailable, which `load_resources` reports.
        return resolved, None
    return resolved, CheckpointPin(model=model, requested=requested, revision=resolved.revision, digest=resolved.digest)
