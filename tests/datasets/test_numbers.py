"""Parsing numeric columns, and partitioning them into subgroups."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.dtypes import StringDType

from dermbof.core.errors import InputError
from dermbof.datasets.numbers import parse_numbers
from dermbof.datasets.records import Record
from dermbof.datasets.subgroups import Subgroup

NAN = float("nan")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ("3,891.4|1,000|12.5|n/a", [3891.4, 1000, 12.5, NAN]),
        ("3.891,4|1.000|12,5", [3891.4, 1000, 12.5]),
        ("1\u00a0234,5|2'500|−3", [1234.5, 2500, -3]),
        ("1,250|0,5", [1.25, 0.5]),
        ("3,891.4|1,5", [3891.4, NAN]),
        ("> 89|85+|90 or older|<1|1|2|3|4", [89, 85, 90, 1, 1, 2, 3, 4]),
        ("<50|>=50|<50", [NAN] * 3),
        ("3 mm|4.5mm|6", [3, 4.5, 6]),
        ("3 mm|4 cm|6", [NAN, NAN, 6]),
        ("40-49|1.2.3|T1|.", [NAN] * 4),
    ],
)
def test_parse_numbers_handles_notations_units_and_censoring(texts, expected):
    np.testing.assert_allclose(parse_numbers(np.array(texts.split("|"), StringDType())).values, expected, rtol=1e-12)


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_every_notation_gives_the_same_numbers(hundredths, separators):
    texts = [f"{value / 100:,.2f}".translate(str.maketrans(",.", separators)) for value in hundredths]
    assert parse_numbers(np.array(texts, StringDType())).values.tolist() == [value / 100 for value in hundredths]


def count_subgroups(texts, **options):
    """Partition the `|`-separated values in `texts`, and return the size of each subgroup by its label."""
    levels = Subgroup(column="x", **options).partition_records(
        [Record("", "", labels={"x": text}) for text in texts.split("|")]
    )
    return {level.value: len(level.indices) for level in levels}


def test_censored_values_count_in_their_bin():
    expected = {"under 18": 1, "18 to under 60": 2, "60 and over": 3}
    assert count_subgroups("<18|18|40|70|> 89|85+", cuts=[18, 60]) == expected


@pytest.mark.parametrize("text", ["85+", "5O", "1,234"])
def test_value_with_ambiguous_bin_is_rejected(text):
    with pytest.raises(InputError, match=text.replace("+", r"\+")):
        count_subgroups(f"20|40|95|{text}", cuts=[90])


def test_punctuation_does_not_create_category():
    assert count_subgroups("male.|Male|Male|female;|female|female|") == {"female": 3, "Male": 3, "unknown": 1}
