"""The temporary files through which arrays and data frames are read.

An array becomes a lossless PNG file, and a data frame a CSV file. They therefore pass through the same decoding,
grouping and leakage checks as any file, have cache keys that depend on their content alone, and reach worker processes
as paths.
"""

import os
import re
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import imagecodecs
import pandas as pd

from dermbof.api.arrays import convert_pixels
from dermbof.commands.batch import sanitize_file_name
from dermbof.core.errors import InputError
from dermbof.core.messages import logger
from dermbof.datasets.file_names import normalize_file_name
from dermbof.datasets.images import hash_content
from dermbof.io.atomic import write_bytes_atomic
from dermbof.parallel.executor import Executor

TABLE_DIRECTORY_NAME = "inputs"
FIRST_DATA_LINE = 2
"""The line number of a table's first row."""


class InputFiles:
    """A context that writes the in-memory inputs of one call to files, and deletes them on exit.

    In an InputError that leaves the context, each file's path is replaced by the name of its input.

    Parameters
    ----------
    executor : Executor
        With a cluster, the files are written below the cache directory, which the workers can read.
    output_directory : Path, optional
        A results directory. Tables without arrays are kept there, so that its `config.yaml` can be run again.
    """

    def __init__(self, executor: Executor, output_directory: Path | None = None) -> None:
        self._parent_directory = executor.cache.root if executor.scheduler else None
        self._output_directory = output_directory
        self._exit_stack = ExitStack()
        self._directory: Path | None = None
        self._subdirectory_index = 0
        self._label_by_path: dict[str, str] = {}
        self._normalized_paths: set[str] = set()
        self._table_by_digest: dict[str, Path] = {}
        self._new_kept_tables: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, InputError):
            error.args = (self.replace_paths(str(error)),)
        if error:
            for path in self._new_kept_tables:
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()
                    path.parent.parent.rmdir()
        self._exit_stack.close()

    def _get_directory(self) -> Path:
        if self._directory is None:
            if self._parent_directory:
                os.makedirs(self._parent_directory, exist_ok=True)
            directory = tempfile.TemporaryDirectory(prefix="dermbof-", dir=self._parent_directory)
            self._directory = Path(self._exit_stack.enter_context(directory)).absolute()
        return self._directory / str(self._subdirectory_index)

    def start_subdirectory(self) -> None:
        """Write the following files to a new directory, so that the ids of two data sets do not collide."""
        self._subdirectory_index += 1

    def log_kept_tables(self) -> None:
        """Log which data frames were saved in the results directory, since they may hold identifying columns."""
        for path in self._new_kept_tables:
            logger.info(f"The data frame of {self._label_by_path[str(path)]} is saved, with all its columns, in {path}")

    def replace_paths(self, text: str) -> str:
        """Replace each written file's path in `text` by its input's name, and a table's line by its row position."""
        for path, label in self._label_by_path.items():
            if path in text:
                parts = re.split(rf"{re.escape(path)}, line (\d+)", text)
                parts[1::2] = [f"{label}.iloc[{int(number) - FIRST_DATA_LINE}]" for number in parts[1::2]]
                text = "".join(parts).replace(path, label)
        return text

    def write_pixels(self, value: Any, image_id: str, label: str, is_mask: bool) -> str:
        """Write an image or a mask as a PNG file that is named after `image_id`, and return its path.

        `label` is the input's name in error messages.
        """
        pixels = convert_pixels(value, label, is_mask)
        directory = self._get_directory() / ("masks" if is_mask else "images")
        directory.mkdir(parents=True, exist_ok=True)
        stem = sanitize_file_name(image_id)
        path = str(directory / f"{stem}.png")
        while normalize_file_name(path) in self._normalized_paths:
            stem += f"~{len(self._normalized_paths)}"
            path = str(directory / f"{stem}.png")
        # Compressing a photograph would take longer than extracting its features.
        Path(path).write_bytes(imagecodecs.png_encode(pixels, level=int(is_mask), filter=imagecodecs.PNG.FILTER.NONE))
        self._normalized_paths.add(normalize_file_name(path))
        self._label_by_path[path] = label
        return path

    def write_table(self, frame: pd.DataFrame, label: str, has_arrays: bool = False) -> Path:
        """Write the columns of `frame` as a CSV file, and return its path.

        `has_arrays` says that it refers to files of `write_pixels`, so that it is of no use after the call.
        """
        content = frame.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig", errors="replace")
        digest = hash_content(content)
        if digest not in self._table_by_digest:
            name = f"dataframe-{len(self._table_by_digest) + 1}.csv" if self._table_by_digest else "dataframe.csv"
            if self._output_directory and not has_arrays:
                path = self._output_directory.absolute() / TABLE_DIRECTORY_NAME / digest[:10] / name
                if not path.exists():
                    self._new_kept_tables.append(path)
                elif path.read_bytes() != content:
                    raise InputError(f"{path} changed since dermbof wrote it. Move it, or choose another 'out'.")
            else:
                path = self._get_directory() / name
            write_bytes_atomic(path, content)
            self._table_by_digest[digest] = path
            self._label_by_path[str(path)] = label
        return self._table_by_digest[digest]
