"""Write a study's tables to results/ and to the docs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dermbof.io.csv_files import format_csv
from dermbof.report.metric_format import format_metric
from dermbof.report.table_format import format_markdown_table

REPOSITORY_ROOT = Path(__file__).parents[1]
METRICS_BY_HEADING = {"AUC": "auc", "sensitivity, %": "sensitivity", "specificity, %": "specificity"}
Rows = Sequence[Mapping[str, Any]]


def format_main_metrics(metrics: Mapping[str, float], sign: str = "") -> dict[str, str]:
    """Format the AUC, sensitivity and specificity with their intervals. Use `sign="+"` for differences."""
    return {heading: format_metric(metrics, metric, sign) for heading, metric in METRICS_BY_HEADING.items()}


def write_result_csv(name: str, rows: Rows) -> None:
    """Write results/<name>.csv, with floats rounded to 4 decimals."""
    path = REPOSITORY_ROOT / "results" / f"{name}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    rounded_rows = [
        {column: round(value, 4) if isinstance(value, float) else value for column, value in row.items()}
        for row in rows
    ]
    path.write_text("".join(format_csv(rounded_rows)).replace("\r\n", "\n"), encoding="utf-8")


def _format_value(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def update_docs_table(name: str, rows: Rows) -> None:
    """Print `rows` as a Markdown table, and write it between `<!-- name -->` and `<!-- end -->` in docs/."""
    header = list(dict.fromkeys(column for row in rows for column in row))
    body = [[_format_value(row.get(column, "")) for column in header] for row in rows]
    table = format_markdown_table([header, *body]).replace("\\_", "_")
    print(f"{name}\n{table}", flush=True)
    markers = re.compile(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)")
    for page in (REPOSITORY_ROOT / "docs").glob("*.md"):
        old_text = page.read_text(encoding="utf-8")
        new_text = markers.sub(lambda match: f"{match[1]}\n{table}\n{match[2]}", old_text)
        if new_text != old_text:
            page.write_text(new_text, encoding="utf-8")


def publish_table(name: str, rows: Rows) -> None:
    """Write `rows` to both results/<name>.csv and the docs."""
    write_result_csv(name, rows)
    update_docs_table(name, rows)
