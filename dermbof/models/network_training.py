"""Training one member of a network branch: sample weights, the linear probe, and the checkpoints in the cache."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dermbof.classifiers.logistic import Logistic
from dermbof.core.hashing import hash_source_code, hash_values
from dermbof.core.random import RandomStream, create_rng
from dermbof.core.serializable import Serializable
from dermbof.datasets.images import hash_content
from dermbof.descriptors.finetune import Finetune, describe_runtime
from dermbof.features.samples import SampleTable
from dermbof.features.specs import FeatureSpec
from dermbof.io.serialization import Array
from dermbof.models.branch import TrainingSamples
from dermbof.models.encoder_cache import BagSource
from dermbof.networks.devices import select_device

if TYPE_CHECKING:
    from dermbof.finetuning.inference import InputLoader
    from dermbof.finetuning.network import FineTunedNetwork
    from dermbof.finetuning.training import Recipe, WeightedSamples

MAX_PROBE_SAMPLE_COUNT = 3000
PROBE_PENALTY_C = 0.5
FORWARD_PASS_COST = 0.3
"""The time of a forward pass, as a fraction of a training step on the same images."""


@dataclass(frozen=True)
class TrainedNetwork(Serializable, name="trained network", version=1):
    """One member of an ensemble.

    Attributes
    ----------
    weights : bytes
        In the safetensors format.
    digest : str
        The digest of `weights`.
    losses : list
        The training loss and the validation loss of each epoch.
    learning_rate : float
        The peak of the schedule.
    device, precision : str
        Where the network was trained, and the floating-point type of its matrix products.
    """

    weights: bytes
    digest: str
    losses: list[list[float]]
    learning_rate: float
    device: str
    precision: str


def load_cached_input(bags: BagSource, spec: FeatureSpec, index: int) -> Array:
    """Return the (views, values) network input of the sample at `index`."""
    return bags.load_bag(index, spec).features


def _fit_linear_probe(
    network: "FineTunedNetwork", load_input: "InputLoader", samples: "WeightedSamples", rng: np.random.Generator
) -> None:
    """Start the head from a logistic regression, so that its first gradients do not distort the pretrained features.

    This is LP-FT (Kumar et al. 2022). A large training set is subsampled within each class.
    """
    from dermbof.finetuning.inference import embed_originals

    class_sizes = np.bincount(samples.labels)
    max_class_size = MAX_PROBE_SAMPLE_COUNT // len(class_sizes)
    class_positions = [rng.permutation(np.flatnonzero(samples.labels == label)) for label in range(len(class_sizes))]
    positions = np.concatenate([members[:max_class_size] for members in class_positions])
    labels = samples.labels[positions]
    weights = samples.weights[positions] * np.maximum(class_sizes / max_class_size, 1)[labels]
    embeddings = embed_originals(network, load_input, samples.indices[positions])
    probe = Logistic(C=PROBE_PENALTY_C).fit(embeddings, labels, weights / weights.mean(), rng)
    center = np.average(embeddings, axis=0, weights=weights)
    coefficients, bias = probe.coefficients, probe.bias + center @ probe.coefficients
    if len(class_sizes) == 2:
        coefficients, bias = coefficients * [-0.5, 0.5], bias * [-0.5, 0.5]
    network.set_head(center, coefficients, bias)


@dataclass(frozen=True)
class TrainingJob:
    """How each member of a `NetworkBranch` is trained.

    Attributes
    ----------
    descriptor : Finetune
    spec : FeatureSpec
        The bags that are the network's input.
    is_balanced : bool
        Whether every class has the same total weight.
    is_augmented : bool
        Whether training images are augmented.
    """

    descriptor: Finetune
    spec: FeatureSpec
    is_balanced: bool
    is_augmented: bool

    def _get_recipe(self) -> "Recipe":
        from dermbof.finetuning.training import Recipe

        descriptor = self.descriptor
        has_augmented_pixels = self.is_augmented and not descriptor.trainable_blocks
        color_jitter = descriptor.color_jitter if has_augmented_pixels else None
        return Recipe(
            descriptor.epochs,
            descriptor.batch_size,
            descriptor.learning_rate,
            color_jitter,
            descriptor.get_shard_size(),
        )

    def create_network(self) -> "FineTunedNetwork":
        """Load the pretrained network onto the device."""
        from dermbof.finetuning.network import FineTunedNetwork

        descriptor = self.descriptor
        checkpoint = descriptor.find_checkpoint()
        return FineTunedNetwork.from_checkpoint(descriptor.get_architecture(), checkpoint, select_device())

    def _weigh_samples(self, samples: TrainingSamples, indices: Array) -> "WeightedSamples":
        from dermbof.finetuning.training import WeightedSamples

        labels = samples.y[indices]
        lesion_weights = 1 / samples.encoder_cache.samples.count_lesion_images(indices)
        class_weights = np.ones(len(indices))
        if self.is_balanced:
            class_weights /= np.bincount(labels, lesion_weights)[labels]
        return WeightedSamples(indices, labels, lesion_weights, class_weights)

    def _compute_key(self, table: SampleTable, sample_sets: list["WeightedSamples"], seed: int) -> str:
        """`ensemble_size` is left out, so that a larger ensemble reuses the members of a smaller one."""
        data_keys = [
            (table.compute_image_digest(samples.indices), *(values.tolist() for values in samples[1:]))
            for samples in sample_sets
        ]
        network_key = self.spec.key, self.descriptor.get_architecture(), self._get_recipe(), describe_runtime()
        return hash_values(network_key, data_keys, seed, hash_source_code(__name__))

    def run(
        self, samples: TrainingSamples, train_indices: Array, validation_indices: Array, seed: int
    ) -> tuple[TrainedNetwork, Array]:
        """Train a network, or resume it or read it from the cache.

        Returns
        -------
        network : TrainedNetwork
        validation_logits : (len(validation_indices), classes) array
        """
        from dermbof.finetuning.inference import predict_samples
        from dermbof.finetuning.precision import select_compute_dtype
        from dermbof.finetuning.training import Trainer

        table = samples.encoder_cache.samples
        training, validation = (
            self._weigh_samples(samples, indices) for indices in (train_indices, validation_indices)
        )
        key = self._compute_key(table, [training, validation], seed)
        entry: dict[str, Any] = table.cache.get("networks", key) or {}
        if "network" in entry:
            return entry["network"], entry["logits"]

        network = self.create_network()
        load_input = partial(load_cached_input, table, self.spec)
        if not entry:
            _fit_linear_probe(network, load_input, training, create_rng(seed, RandomStream.CLASSIFIER))
        save_checkpoint = partial(table.cache.put, "networks", key)
        trainer = Trainer(network, self._get_recipe(), load_input, training, validation, seed, save_checkpoint)
        losses = trainer.train(entry or None)
        weights = network.serialize_weights()
        precision = str(select_compute_dtype(network.device)).removeprefix("torch.")
        result = TrainedNetwork(
            weights, hash_content(weights), losses, trainer.learning_rate, network.device, precision
        )
        logits = np.zeros((0, training.labels.max() + 1))
        if len(validation_indices):
            logits = predict_samples(network, load_input, validation_indices).logits
        save_checkpoint({"network": result, "logits": logits})
        return result, logits

    def measure_seconds_per_image(self, table: SampleTable) -> float:
        """Time a few training steps of a network that is then discarded."""
        from dermbof.finetuning.training import measure_seconds_per_image

        cached_input = load_cached_input(table, self.spec, 0)
        return measure_seconds_per_image(self.create_network(), self._get_recipe(), cached_input)

    def estimate_work(self, train_count: float, validation_count: float, test_count: float) -> float:
        """Return the work of training one member and predicting with it, in units of a training step on one image."""
        from dermbof.finetuning.augmentation import FLIP_AXES

        descriptor = self.descriptor
        view_count = descriptor.cached_views if descriptor.trainable_blocks else len(FLIP_AXES)
        forward_count = min(train_count, MAX_PROBE_SAMPLE_COUNT) + descriptor.epochs * validation_count
        forward_count += view_count * (validation_count + test_count)
        return descriptor.epochs * train_count + FORWARD_PASS_COST * forward_count
