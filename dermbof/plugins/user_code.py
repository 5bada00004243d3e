"""The wrapper of a user-defined function, class or estimator, and the reporting of its exceptions."""

import io
import marshal
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from dermbof.core.errors import InputError
from dermbof.plugins.dependencies import DependencyRecorder
from dermbof.plugins.fingerprint import Fingerprint, References, is_library_file

_HIDDEN_FRAME_PREFIXES = (
    os.path.join(Path(__file__).parents[1], ""),
    sysconfig.get_path("stdlib") + os.sep + "contextlib",
    "<frozen",
)
MAX_MESSAGE_LENGTH = 1000
MAX_FRAME_COUNT = 10


class UserCode:
    """A user-defined function, class or estimator, with its fingerprint. It is pickled by value.

    Parameters
    ----------
    value
        The object.
    origin
        The file or module that `value` was loaded from, or "" if it was passed from Python.
    source_module
        The module whose package counts as user code. With an `origin`, it defaults to the one that defines `value`.

    Attributes
    ----------
    digest
        The fingerprint of `value` at construction.
    references
        The files and environment variables that the code names.
    recorder
        Collects the files that calls of `value` read in this process.
    """

    def __init__(self, value: Any, origin: str = "", source_module: str = "") -> None:
        self.value = value
        self.origin = origin
        if origin and not source_module:
            source_module = getattr(value, "__module__", None) or origin
        try:
            fingerprint = Fingerprint(value, source_module)
        except RecursionError as error:
            raise InputError(f"{origin or value!r} uses an object that is nested too deeply to be hashed") from error
        self.digest = fingerprint.digest
        self._modules = fingerprint.modules
        self._local_imports = fingerprint.local_imports
        self.references = fingerprint.collect_references()
        self.recorder = DependencyRecorder(self.references)

    def restore_imports(self) -> None:
        """Restore in `sys.modules` the fingerprinted versions of the modules that `value` imports when it is called."""
        sys.modules.update(self._local_imports)

    @cached_property
    def _pickled(self) -> bytes:
        """The object pickled by value, so that a worker runs this exact code, regardless of its local files."""
        import cloudpickle

        registered_names = cloudpickle.list_registry_pickle_by_value()
        unregistered_modules = [
            module
            for name, module in self._modules.items()
            if sys.modules.get(name) is module and name not in registered_names
        ]
        for module in unregistered_modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            # The recorder comes last, so that it lists every file whose memoized content is pickled.
            return _pickle_with_file_names((self.value, self._local_imports, self.recorder))
        except Exception as error:
            raise InputError(f"{self.origin or self.value!r} cannot be sent to worker processes: {error}") from error
        finally:
            for module in unregistered_modules:
                cloudpickle.unregister_pickle_by_value(module)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_user_code, (self._pickled, self.origin, self.digest, self.references, self.recorder.id)

    def __deepcopy__(self, _memo: object) -> "UserCode":
        return self


def _pickle_with_file_names(value: object) -> bytes:
    """Pickle `value` with cloudpickle, which by itself would drop the file names that tracebacks show."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, obj: object) -> Any:
            if isinstance(obj, CodeType):
                return marshal.loads, (marshal.dumps(obj),)
            return super().reducer_override(obj)

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


@lru_cache(maxsize=32)
def _unpickle_user_code(pickled: bytes, origin: str, digest: str, references: References, _sender_id: str) -> UserCode:
    """Rebuild a `UserCode` once per worker and run.

    `_sender_id`, the id of the sender's recorder, is only part of the `lru_cache` key. It prevents a run from reusing
    the memoized state of an earlier run.
    """
    import cloudpickle

    code = UserCode.__new__(UserCode)
    code.value, code._local_imports, code.recorder = cloudpickle.loads(pickled)
    code.origin = origin
    code.digest = digest
    code._pickled = pickled
    code.references = references
    code.restore_imports()
    return code


def _format_user_traceback(error: BaseException) -> str:
    """Format the traceback of `error` without the frames of dermbof and of the libraries that user code called."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_HIDDEN_FRAME_PREFIXES)
    ]
    user_frames = [frame for frame in frames if not is_library_file(frame.filename)] or frames[:1]
    message = "".join(traceback.format_exception_only(error))[:MAX_MESSAGE_LENGTH]
    return "".join([*traceback.format_list(user_frames[-MAX_FRAME_COUNT:]), message]).rstrip()


@contextmanager
def wrap_plugin_errors(title: str) -> Iterator[None]:
    """Convert an exception in the block to an `InputError` that shows `title` and the user code's traceback."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        details = _format_user_traceback(error).replace("\n", "\n    ")
        raise InputError(f"{title}:\n    {details}") from error
