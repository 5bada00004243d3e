"""The training loop of one network, with its sampling, progress bar, checkpoints and time estimate."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from tqdm import tqdm

from dermbof.core.console import create_progress_bar
from dermbof.core.errors import InputError
from dermbof.core.random import RandomStream, create_rng
from dermbof.core.task_settings import get_task_settings
from dermbof.finetuning.augmentation import sample_parameters
from dermbof.finetuning.inference import InputLoader, apply_head, embed_originals
from dermbof.finetuning.network import FineTunedNetwork
from dermbof.finetuning.optimization import EAGER_STEP_COUNT, Batch, Optimizer, compute_schedule_factor
from dermbof.finetuning.threads import open_thread_pool
from dermbof.io.serialization import Array

BATCH_NORM_LEARNING_RATE = 5e-4
DEFAULT_LEARNING_RATE = 1e-4
STEPS_PER_LOSS_UPDATE = 10
"""Reading the loss makes the host wait for a GPU, so the progress bar does it only this often."""
MAX_CHECKPOINT_TIME_FRACTION = 0.05
"""An epoch's checkpoint is skipped if writing it would take more than this fraction of the time that it saves."""


class Recipe(NamedTuple):
    """The hyperparameters of `Finetune`. `color_jitter` is None if the images are not augmented in training."""

    epochs: int
    batch_size: int
    learning_rate: float | None
    color_jitter: float | None
    shard_size: int


class WeightedSamples(NamedTuple):
    """Samples by index, with their class indices and weights.

    Attributes
    ----------
    lesion_weights
        1 divided by the number of the lesion's images among the samples.
    class_weights
        The factor that gives each class the same total of `lesion_weights`, or 1 without class balancing.
    """

    indices: Array
    labels: Array
    lesion_weights: Array
    class_weights: Array

    @property
    def weights(self) -> Array:
        """Each sample's weight in the loss, with a mean of 1."""
        weights = self.lesion_weights * self.class_weights
        return weights / weights.mean()


def draw_epoch(samples: WeightedSamples, draw_count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw the samples of one epoch, so that each contributes its weight to the expected loss.

    The square root of the class weight enters the sampling probability, and the rest the loss. Sampling alone would
    repeat a rare class until it is memorised, and weighting alone would leave most batches without it. The sampling is
    systematic: a sample's number of draws differs from its expectation by less than 1.

    Returns
    -------
    positions : (draw_count,) array
        Positions in `samples`, in random order.
    loss_weights : (draw_count,) array
        Their expected mean is 1.
    """
    loss_weights = np.sqrt(samples.class_weights)
    probabilities = samples.lesion_weights * loss_weights
    probabilities /= probabilities.sum()
    order = rng.permutation(len(probabilities))
    quantiles = (np.arange(draw_count) + rng.random()) / draw_count
    positions = rng.permutation(order[np.searchsorted(np.cumsum(probabilities[order])[:-1], quantiles)])
    return positions, loss_weights[positions] / (probabilities @ loss_weights)


def select_learning_rate(network: FineTunedNetwork) -> float:
    """Return the default peak learning rate. Networks without batch normalisation need a lower one."""
    has_batch_norm = any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    return BATCH_NORM_LEARNING_RATE if has_batch_norm else DEFAULT_LEARNING_RATE


def count_steps(sample_count: int, batch_size: int) -> int:
    """Return the number of steps in an epoch."""
    return max(1, round(sample_count / batch_size))


@dataclass(frozen=True)
class Trainer:
    """Trains one network.

    Attributes
    ----------
    network : FineTunedNetwork
    recipe : Recipe
    load_input : callable
    training, validation : WeightedSamples
        The validation samples give the validation loss only, and may be empty.
    seed : int
    save_checkpoint : callable
        Receives the plain values from which `train` can resume.
    """

    network: FineTunedNetwork
    recipe: Recipe
    load_input: InputLoader
    training: WeightedSamples
    validation: WeightedSamples
    seed: int
    save_checkpoint: Callable[[dict[str, Any]], None]

    @property
    def learning_rate(self) -> float:
        """The peak learning rate."""
        return self.recipe.learning_rate or select_learning_rate(self.network)

    def _iter_batches(self, epoch: int) -> Iterator[Batch]:
        """Yield the batches of `epoch`, which do not depend on the earlier epochs."""
        rng = create_rng(self.seed, RandomStream.TRAINING_EPOCH, epoch)
        batch_size, color_jitter = self.recipe.batch_size, self.recipe.color_jitter
        draw_count = batch_size * count_steps(len(self.training.indices), batch_size)
        positions, weights = draw_epoch(self.training, draw_count, rng)
        for batch_positions, batch_weights in zip(
            positions.reshape(-1, batch_size), weights.reshape(-1, batch_size), strict=True
        ):
            cached_inputs = map(self.load_input, self.training.indices[batch_positions].tolist())
            inputs = np.stack([views[rng.integers(len(views))] for views in cached_inputs])
            augmentations = np.zeros((batch_size, 0), np.float32)
            if color_jitter is not None:
                augmentations = sample_parameters(batch_size, color_jitter, rng)
            labels = self.training.labels[batch_positions].astype(np.int64)
            yield Batch(inputs, augmentations, labels, (batch_weights / batch_size).astype(np.float32))

    def _compute_validation_loss(self) -> float:
        """Return the weighted cross-entropy of the validation samples, or NaN without any."""
        validation = self.validation
        if not len(validation.indices):
            return math.nan
        logits = apply_head(self.network, embed_originals(self.network, self.load_input, validation.indices))
        log_probabilities = scipy.special.log_softmax(logits, axis=1)[np.arange(len(logits)), validation.labels]
        return float(-np.average(log_probabilities, weights=validation.weights))

    def _run_epoch(self, optimizer: Optimizer, epoch: int, learning_rate: float, progress_bar: tqdm) -> float:
        """Return the mean training loss."""
        step_count = count_steps(len(self.training.indices), self.recipe.batch_size)
        losses = []
        for step, batch in enumerate(self._iter_batches(epoch)):
            factor = compute_schedule_factor(epoch * step_count + step, self.recipe.epochs * step_count)
            losses.append(optimizer.run_step(batch, learning_rate * factor))
            if step % STEPS_PER_LOSS_UPDATE == 0 or step == step_count - 1:
                mean_loss = torch.stack(losses).mean().item()
                if not math.isfinite(mean_loss):
                    raise InputError(f"finetune: the loss diverged at learning_rate={learning_rate:g}. Lower it.")
                progress_bar.set_postfix_str(f"epoch {epoch + 1}/{self.recipe.epochs}, loss {mean_loss:.3f}", False)
            progress_bar.update()
        return mean_loss

    def train(self, checkpoint: dict[str, Any] | None = None) -> list[list[float]]:
        """Train the network in place, from its current weights or else from `checkpoint`.

        Returns
        -------
        list
            The training loss and the validation loss of each epoch.
        """
        network, recipe, learning_rate = self.network, self.recipe, self.learning_rate
        losses: list[list[float]] = checkpoint["losses"] if checkpoint else []
        step_count = count_steps(len(self.training.indices), recipe.batch_size)
        progress_bar = create_progress_bar(
            f"fine-tuning, resumed after epoch {len(losses)}" if checkpoint else "fine-tuning",
            total=recipe.epochs * step_count,
            quiet=get_task_settings().quiet,
            initial=len(losses) * step_count,
        )
        with progress_bar, open_thread_pool(network.device, recipe.batch_size) as map_shards:
            if checkpoint:
                network.load_weights(checkpoint["weights"])
            optimizer = Optimizer(network, map_shards, recipe.shard_size)
            if checkpoint:
                optimizer.load_state(checkpoint["optimizer"])
            saved_at, save_seconds = time.perf_counter(), 0.0
            for epoch in range(len(losses), recipe.epochs):
                training_loss = self._run_epoch(optimizer, epoch, learning_rate, progress_bar)
                losses.append([training_loss, self._compute_validation_loss()])
                start = time.perf_counter()
                if epoch + 1 < recipe.epochs and save_seconds <= MAX_CHECKPOINT_TIME_FRACTION * (start - saved_at):
                    state = {"weights": network.serialize_weights(), "optimizer": optimizer.serialize_state()}
                    self.save_checkpoint(state | {"losses": losses})
                    saved_at = time.perf_counter()
                    save_seconds = saved_at - start
        return losses


def measure_seconds_per_image(network: FineTunedNetwork, recipe: Recipe, cached_input: Array) -> float:
    """Time training steps on copies of one sample's `cached_input`. This changes `network`."""
    batch_size = recipe.batch_size
    warmup_count, timed_count = EAGER_STEP_COUNT + 1, 5
    if network.device == "cpu":
        batch_size = min(batch_size, recipe.shard_size * get_task_settings().thread_count)
        warmup_count, timed_count = 1, 1
    augmentations = sample_parameters(batch_size, 0, create_rng(0, RandomStream.TRAINING_EPOCH))
    batch = Batch(
        cached_input[[0] * batch_size],
        augmentations[:, :0] if recipe.color_jitter is None else augmentations,
        np.zeros(batch_size, np.int64),
        np.ones(batch_size, np.float32),
    )
    network.set_head(np.zeros(network.channel_count), np.eye(network.channel_count, 2), np.zeros(2))
    with open_thread_pool(network.device, batch_size) as map_shards:
        optimizer = Optimizer(network, map_shards, recipe.shard_size)
        for step_count in (warmup_count, timed_count):
            start = time.perf_counter()
            torch.stack([optimizer.run_step(batch, 0) for _ in range(step_count)]).sum().item()
    return (time.perf_counter() - start) / (timed_count * batch_size)
