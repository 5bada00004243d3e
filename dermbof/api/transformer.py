"""The descriptors and encodings as a scikit-learn transformer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from dermbof.api.arguments import PathLike
from dermbof.api.arrays import is_pixel_array
from dermbof.api.codebooks import (
    CodebookEncoder,
    build_feature_names,
    compute_codebook,
    find_words,
    load_patch_features,
)
from dermbof.api.frames import is_missing
from dermbof.api.images import create_record, list_images, list_items, split_pair
from dermbof.api.input_files import InputFiles
from dermbof.config.loader import load_raw_config, validate_config
from dermbof.core.errors import InputError, format_truncated_list
from dermbof.core.task_settings import apply_task_settings
from dermbof.datasets.records import Record, assign_segmenter
from dermbof.datasets.table import normalize_column_name
from dermbof.experiment.preparation import prepare_unlabelled_samples
from dermbof.features.bit_depth import apply_default_bit_depth, assign_and_report_bit_depths, get_common_bit_depth
from dermbof.features.samples import SampleTable
from dermbof.features.specs import deduplicate_specs
from dermbof.features.tabular import read_prediction_features
from dermbof.io.serialization import Array
from dermbof.models.bag_branch import BagBranch
from dermbof.models.branch import BranchSamples, TrainingSamples
from dermbof.models.encoder_cache import EncoderCache, EncoderSpec
from dermbof.models.pipeline import Pipeline, build_pipeline
from dermbof.parallel.executor import Executor
from dermbof.report.display_names import number_duplicate_names
from dermbof.stacking.branch import TrainingIndices

_EXECUTOR_PARAMETERS = ("cache", "jobs", "backend", "device")


def _create_frame_records(frame: pd.DataFrame, files: InputFiles) -> list[Record]:
    columns = {normalize_column_name(str(name)): name for name in frame.columns}
    if "image" not in columns:
        raise InputError(f"X must have a column 'image', but its columns are {format_truncated_list(frame.columns)}")
    records = []
    for position, row in enumerate(list_items(frame.to_dict("records"), "X")):
        cells = {name: row[column] for name, column in columns.items()}
        labels = {name: "" if is_missing(cell) or is_pixel_array(cell) else str(cell) for name, cell in cells.items()}
        image_label, mask_label = (f"X[{columns.get(name)!r}].iloc[{position}]" for name in ("image", "mask"))
        image_id = labels.get("id") or str(position)
        record = create_record(cells["image"], cells.get("mask"), image_id, image_label, mask_label, files)
        records.append(replace(record, labels=labels))
    return records


def _create_records(X: Any, files: InputFiles) -> list[Record]:
    if isinstance(X, pd.DataFrame):
        return _create_frame_records(X, files)
    records = []
    for position, item in enumerate(list_images(X, "X")):
        label = f"X[{position}]"
        image, mask = split_pair(item, label)
        records.append(create_record(image, mask, str(position), label, f"the mask of {label}", files))
    return records


class BagOfFeatures(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from images to feature vectors.

    An image or a mask is a path, an array or a PIL image. X is a sequence of images or of (image, mask) pairs, an
    (n, height, width, 3) array, or a data frame with the column `image`, optionally `mask`, and any columns that the
    descriptor `columns` reads. An image without a mask is segmented.

    Parameters
    ----------
    descriptor, delta, K, encoding, sampling, preprocess, max_side, seed, segmenter
        The config keys of the same names. The vectors of several descriptors are concatenated.
    cache, jobs, backend, device
        As for `dermbof.run`.

    Attributes
    ----------
    bit_depth_ : int or None
        The bit depth inferred for the training images, which `transform` applies to files that declare none.
    codebook_ : ndarray of shape (K, n_patch_features), or a list of them
        The visual words, in the descriptor's units. It is a list if there are several patch sizes or encodings, and
        is absent if no encoding has a codebook.
    fitted_ : object
        The fitted branch, which holds the encoders.
    schemas_ : dict
        The column schema of each tabular descriptor, by `FeatureSpec.key`.
    """

    def __init__(
        self,
        descriptor: Any = "color",
        delta: int | Sequence[int] = 40,
        K: int = 200,
        encoding: Any = "histogram",
        sampling: Any = "dense",
        preprocess: Any = (),
        max_side: int = 1024,
        seed: int = 0,
        cache: PathLike | None = None,
        jobs: int | None = None,
        backend: str = "auto",
        device: str = "auto",
        segmenter: Any = "builtin",
    ) -> None:
        self.descriptor = descriptor
        self.delta = delta
        self.K = K
        self.encoding = encoding
        self.sampling = sampling
        self.preprocess = preprocess
        self.max_side = max_side
        self.seed = seed
        self.cache = cache
        self.jobs = jobs
        self.backend = backend
        self.device = device
        self.segmenter = segmenter

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        tags.input_tags.string = True
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _build_pipeline(self) -> Pipeline:
        parameters = self.get_params(deep=False)
        raw_config = {name: value for name, value in parameters.items() if name not in _EXECUTOR_PARAMETERS}
        return build_pipeline(validate_config(load_raw_config(raw_config | {"dataset": ".", "fusion": "early"})))

    def _create_executor(self) -> Executor:
        return Executor(self.cache, self.jobs, quiet=True, backend=self.backend, device=self.device)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Extract the features of the images `X`, and fit the scaling and the codebook.

        The class labels `y` are required only by supervised encodings.
        """
        executor = self._create_executor()
        with apply_task_settings(executor.task_settings):
            pipeline = self._build_pipeline()
            pipeline.reject_network_branches("BagOfFeatures")
        if y is None and any(spec.encoding.is_supervised for spec in pipeline.get_encoder_specs()):
            raise InputError(f"encoding {self.encoding!r} is supervised, so fit requires y, but y is None")
        with InputFiles(executor) as files, executor:
            records = assign_segmenter(_create_records(X, files), pipeline.config.segmenter)
            if y is not None:
                y = np.atleast_1d(np.asarray(y))
                if len(y) != len(records):
                    raise InputError(f"X has {len(records)} samples, but y has {len(y)}")
            records = assign_and_report_bit_depths(executor, records)
            samples = prepare_unlabelled_samples(executor, records, pipeline.get_feature_specs())
            if y is not None:
                samples = samples.replace_labels(np.unique(y, return_inverse=True)[1])
            [branch] = pipeline.branches
            assert isinstance(branch, BagBranch)
            train_indices = TrainingIndices.from_indices(samples.get_all_indices())
            training_samples = TrainingSamples.from_encoder_cache(EncoderCache(samples), train_indices)
            fitted = branch.fit_embedding(training_samples, train_indices)
            encoders = list(zip(fitted.state.encoders, branch.encoder_specs, strict=True))
            feature_names = [name for encoder, spec in encoders for name in build_feature_names(encoder, spec, samples)]
            codebooks = [
                compute_codebook(encoder, load_patch_features(samples, spec, 0))
                for encoder, spec in encoders
                if isinstance(encoder, CodebookEncoder)
            ]
        # These are set last, so that the estimator does not count as fitted after an error.
        self._fitted_segmenter = pipeline.config.segmenter
        self._feature_names = number_duplicate_names(feature_names)
        if codebooks:
            self.codebook_ = codebooks[0] if len(codebooks) == 1 else codebooks
        elif hasattr(self, "codebook_"):  # From an earlier fit with other parameters.
            del self.codebook_
        self.bit_depth_ = get_common_bit_depth(records)
        self.schemas_ = {key: table.schema for key, table in samples.tabular_features.items()}
        self.fitted_ = fitted
        return self

    @contextmanager
    def _extract_samples(self, X: Any) -> Iterator[SampleTable]:
        """Yield the features of the images `X`. They can be read only within the context."""
        check_is_fitted(self)
        specs = deduplicate_specs(self.fitted_.branch.get_feature_specs(None))
        executor = self._create_executor()
        with InputFiles(executor) as files, executor:
            records = apply_default_bit_depth(_create_records(X, files), self.bit_depth_)
            records = assign_and_report_bit_depths(executor, assign_segmenter(records, self._fitted_segmenter))
            tabular_features = {}
            for spec in specs:
                if spec.descriptor.reads_table:
                    file_name = spec.descriptor.to_config()["file"]
                    path = Path(file_name) if file_name else None
                    tabular_features[spec.key], _ = read_prediction_features(self.schemas_[spec.key], records, path)
            yield prepare_unlabelled_samples(executor, records, specs, tabular_features)

    def transform(self, X: Any) -> Array:
        """Return the (n_samples, n_features) vectors of the images `X`."""
        with self._extract_samples(X) as samples:
            views = (None,)  # The original images only, without augmentation.
            branch_samples = BranchSamples.from_bags(samples)
            return self.fitted_.compute_embeddings(branch_samples, samples.get_all_indices(), views)[0]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the name of each column of `transform`, such as `laws_delta24_word7`. `input_features` is unused."""
        check_is_fitted(self)
        return np.array(self._feature_names, object)

    def _list_codebook_encoders(self) -> list[tuple[CodebookEncoder, EncoderSpec]]:
        encoders = zip(self.fitted_.state.encoders, self.fitted_.branch.encoder_specs, strict=True)
        return [(encoder, spec) for encoder, spec in encoders if isinstance(encoder, CodebookEncoder)]

    def assign_words(self, X: Any) -> pd.DataFrame:
        """Return the position and the visual word of every patch of the images `X`.

        Returns
        -------
        pandas.DataFrame
            A row per patch. `image` is the position in `X`, and `codebook` the position in `codebook_` if that is a
            list, or else 0. `left`, `top` and `side` are in pixels, after `max_side` and `preprocess` have been
            applied. `word` is the row of the codebook that is nearest after scaling or, for `fisher`, most probable.

        Raises
        ------
        InputError
            If no encoding has a codebook, or an image cannot be read.
        """
        check_is_fitted(self)
        encoders = self._list_codebook_encoders()
        if not encoders:
            raise InputError("assign_words requires a patch descriptor with the encoding histogram, vlad or fisher")
        blocks = []
        with self._extract_samples(X) as samples:
            for index in range(len(samples.records)):
                for codebook_index, (encoder, spec) in enumerate(encoders):
                    words = find_words(encoder, load_patch_features(samples, spec, index))
                    keys = np.tile([index, codebook_index], (len(words), 1))
                    blocks.append(np.column_stack([keys, samples.load_bag(index, spec.features[0]).patches, words]))
        return pd.DataFrame(np.concatenate(blocks), columns=["image", "codebook", "left", "top", "side", "word"])
