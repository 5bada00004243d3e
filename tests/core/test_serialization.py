"""The binary format of cache entries and model files, and atomic file writes."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from dermbof.core.serializable import Serializable
from dermbof.io.atomic import open_atomic
from dermbof.io.serialization import deserialize_value, serialize_value


@given(arrays(st.sampled_from(["f4", "f8", "i4", "u1", "?"]), array_shapes(min_side=0)), st.text())
def test_serialization_round_trips_nested_values(array, text):
    value = deserialize_value(serialize_value({"nested": [{"array": array}], "text": text}))
    np.testing.assert_array_equal(value["nested"][0]["array"], array, strict=True)
    assert value["text"] == text


@given(st.data())
def test_deserialization_detects_any_changed_byte(data):
    serialized = bytearray(serialize_value({"array": np.arange(9.0)}))
    serialized[data.draw(st.integers(0, len(serialized) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(ValueError, match="checksum"):
        deserialize_value(bytes(serialized))


def test_serialization_rejects_object_arrays():
    with pytest.raises(TypeError):
        serialize_value({"array": np.array([object()])})


@pytest.fixture
def serialized_object():
    @dataclass
    class Original(Serializable, name="test", version=1):
        x: int

    return serialize_value(Original(3))


def test_serializable_class_and_field_can_be_renamed(serialized_object):
    @dataclass
    class Renamed(Serializable, name="test", version=1, field_keys={"count": "x"}):
        count: int

    assert deserialize_value(serialized_object) == Renamed(3)
    assert serialize_value(Renamed(3)) == serialized_object


def test_deserialization_rejects_another_version(serialized_object):
    @dataclass
    class Upgraded(Serializable, name="test", version=2):
        x: int

    with pytest.raises(ValueError, match="version 1 of 'test'"):
        deserialize_value(serialized_object)


def test_open_atomic_keeps_the_old_file_when_interrupted(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomic(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}
