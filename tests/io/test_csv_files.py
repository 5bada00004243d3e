"""Escaping of spreadsheet formulas in CSV files."""

from dermbof.io.csv_files import format_csv_lines


def test_csv_escapes_formulas_but_not_negative_numbers():
    text = "".join(format_csv_lines(["@a"], [["-1.5"], [-2], ["-1+2"]]))
    assert text.split() == ["'@a", "-1.5", "-2", "'-1+2"]
