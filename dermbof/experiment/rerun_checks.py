"""Compare a run of a saved `config.yaml` with the run that saved it: its data, plug-ins and library versions."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dermbof import __version__
from dermbof.core.errors import format_truncated_list
from dermbof.core.hashing import hash_values
from dermbof.core.messages import Message
from dermbof.core.versions import LIBRARY_VERSIONS
from dermbof.datasets.images import hash_content
from dermbof.experiment.plugin_inventory import PluginRecord
from dermbof.experiment.stored_results import read_run_metadata
from dermbof.features.samples import SampleTable
from dermbof.io.csv_files import read_csv_rows, unescape_csv_formula

MAX_LISTED_IDS = 5
DataSummary = dict[str, Any]


def summarize_data(samples: SampleTable) -> DataSummary:
    """Return an entry of `data` in `run.json`: the class counts, and a digest of each aspect of the samples.

    The digests depend on neither the paths nor the versions of dermbof and its libraries.
    """
    class_names = samples.classes.names
    tables = samples.tabular_features.values()
    return {
        "class_counts": dict(
            zip(class_names, np.bincount(samples.y, minlength=len(class_names)).tolist(), strict=True)
        ),
        "ids": hash_values([record.id for record in samples.records]),
        "labels": hash_values([class_names[y] for y in samples.y.tolist()]),
        "files": hash_values([metadata.file_digest for metadata in samples.metadata]),
        "groups": hash_values(samples.groups.tolist()),
        "columns": {format_truncated_list(table.schema.columns): hash_content(table.values) for table in tables},
    }


def _list_changed_aspects(saved: DataSummary, current: DataSummary) -> list[str]:
    """Return the keys of the digests that differ. Input columns count only if both runs use them."""
    aspects = [key for key in ("ids", "labels", "files", "groups") if saved.get(key) != current[key]]
    if any(saved.get("columns", {}).get(names, digest) != digest for names, digest in current["columns"].items()):
        aspects.append("columns")
    return aspects


def _format_counts(summary: DataSummary) -> str:
    return ", ".join(f"{count} {name}" for name, count in summary["class_counts"].items())


def _format_ids(image_ids: Sequence[str], predicate: str) -> str:
    noun = "image" if len(image_ids) == 1 else "images"
    return f"{len(image_ids)} {noun} {predicate} ({format_truncated_list(image_ids, MAX_LISTED_IDS)})"


@dataclass(frozen=True)
class SavedRun:
    """The run that wrote a results directory.

    Attributes
    ----------
    metadata : dict
        The content of `run.json`. That of an older version lacks `data` and `plugins`.
    pixel_digests : dict of str to str
        The digest of each image, by id, from `images.csv`. It is empty without that file.
    """

    metadata: dict[str, Any]
    pixel_digests: dict[str, str]

    @classmethod
    def from_directory(cls, directory: Path) -> "SavedRun | None":
        """Read the results in `directory`, or return None if they are unreadable."""
        try:
            path = directory / "images.csv"
            rows = read_csv_rows(path) if path.exists() else ()
            return cls(read_run_metadata(directory), {unescape_csv_formula(row["id"]): row["pixels"] for row in rows})
        except (OSError, ValueError, KeyError, TypeError, csv.Error):
            return None

    def _compare_images(self, sample_tables: Sequence[SampleTable]) -> tuple[list[str], list[str], list[str]]:
        """Return the ids of the added images, of the missing ones, and of those with other pixels."""
        saved = self.pixel_digests
        if not saved:
            return [], [], []
        current: dict[str, str] = {}
        for samples in sample_tables:
            for record, metadata in zip(samples.records, samples.metadata, strict=True):
                current.setdefault(record.id, metadata.pixel_digest)
        changed_ids = [image_id for image_id, digest in current.items() if saved.get(image_id, digest) != digest]
        return sorted(current.keys() - saved.keys()), sorted(saved.keys() - current.keys()), changed_ids

    def _list_data_differences(self, sample_tables: Sequence[SampleTable]) -> Iterator[str]:
        comparisons = []
        for current in map(summarize_data, sample_tables if "data" in self.metadata else ()):
            # A sweep has several cohorts, so each is compared with the most similar saved one.
            saved = min(self.metadata["data"], key=lambda saved: len(_list_changed_aspects(saved, current)))
            if aspects := _list_changed_aspects(saved, current):
                comparisons.append((saved, current, aspects))
        if "data" in self.metadata and not comparisons:
            return
        added_ids, missing_ids, changed_ids = self._compare_images(sample_tables)
        for image_ids, predicate in (
            (added_ids, "added"),
            (missing_ids, "missing"),
            (changed_ids, "with other pixels"),
        ):
            if image_ids:
                yield _format_ids(image_ids, predicate)
        for saved, current, aspects in comparisons:
            counts = f"{_format_counts(current)}, previously {_format_counts(saved)}"
            if "ids" in aspects:  # The other digests then differ too.
                yield f"other ids ({counts})"
                continue
            if "labels" in aspects:
                yield f"other labels ({counts})"
            if "files" in aspects and not changed_ids:
                yield "other mask files, or image files" + (" with the same pixels" if self.pixel_digests else "")
            if "groups" in aspects:
                yield "other groups of patients, lesions or duplicates"
            if "columns" in aspects:
                yield "other values in the input columns"

    def check_data(self, sample_tables: Sequence[SampleTable]) -> list[Message]:
        """Return a warning that says how `sample_tables`, one per cohort, differ from the saved data, if they do."""
        if differences := list(dict.fromkeys(self._list_data_differences(sample_tables))):
            return [Message.warning(f"the data differ from those of the saved run: {'; '.join(differences)}.")]
        return []

    def check_plugins(self, records: Sequence[PluginRecord]) -> list[Message]:
        """Return a warning that names those of `records` that the saved run had in another version."""
        saved_versions: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for saved in self.metadata.get("plugins", ()):
            saved_versions[saved["kind"], saved["name"]][saved["digest"]] = saved["version"]
        names = []
        for record in records:
            versions = saved_versions.get((record.kind, record.name))
            if versions and record.version not in versions.values():
                previous_version = next(iter(versions.values()))
                names.append(f"{record.name} ({record.version or 'no version'}, previously {previous_version})")
            elif versions and record.digest not in versions:
                names.append(record.name)
        if names:
            return [Message.warning(f"these plug-ins differ from the saved run's: {format_truncated_list(names)}.")]
        return []

    def check_versions(self) -> list[Message]:
        """Return a note on the versions of dermbof and of its numerical libraries that differ from the saved ones."""
        saved_versions: Mapping[str, str] = self.metadata.get("versions", {})
        changes = [
            f"{name} {version} (previously {saved_versions[name]})"
            for name, version in ({"dermbof": __version__} | LIBRARY_VERSIONS).items()
            if saved_versions.get(name, version) != version
        ]
        return [Message(f"Versions differ from the saved run's: {', '.join(changes)}.")] if changes else []
