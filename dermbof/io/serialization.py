"""The binary format of cache entries and model files: an XXH3-128 checksum, followed by MessagePack data."""

from collections.abc import Callable
from typing import Any, TypeAlias

import msgpack
import numpy as np
import xxhash
from numpy.typing import NDArray

from dermbof.core.serializable import Serializable, deserialize_object

Array: TypeAlias = NDArray[Any]

_ARRAY_EXTENSION_CODE = 1
_CHECKSUM_BYTES = 16


def _encode_object(value: object) -> object:
    if isinstance(value, Serializable):
        return value.to_mapping()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return msgpack.ExtType(_ARRAY_EXTENSION_CODE, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))
    raise TypeError(f"only numeric arrays and plain values can be stored, not {type(value).__name__}")


def _decode_array(_code: int, data: bytes) -> Array:
    dtype, shape, buffer = msgpack.unpackb(data)
    # A writable copy, because Numba would compile every kernel again for read-only arrays.
    return np.frombuffer(buffer, dtype).reshape(shape).copy()


def serialize_value(value: object) -> bytes:
    """Serialize any nesting of plain values, numeric arrays and `Serializable` objects.

    Raises
    ------
    TypeError
        If `value` contains any other object.
    """
    body = msgpack.packb(value, default=_encode_object)
    return xxhash.xxh3_128_digest(body) + body


def deserialize_value(data: bytes, object_hook: Callable[[dict[str, Any]], Any] = deserialize_object) -> Any:
    """Invert `serialize_value`, without executing any code from `data`. Tuples come back as lists.

    Parameters
    ----------
    data
        The checksum and the body.
    object_hook
        Converts each decoded mapping, innermost first. Migrations replace it to upgrade old objects.

    Raises
    ------
    ValueError
        If `data` is corrupt, or holds an unsupported type or version.
    """
    body = memoryview(data)[_CHECKSUM_BYTES:]
    if xxhash.xxh3_128_digest(body) != data[:_CHECKSUM_BYTES]:
        raise ValueError("the checksum does not match")
    return msgpack.unpackb(body, ext_hook=_decode_array, object_hook=object_hook)
