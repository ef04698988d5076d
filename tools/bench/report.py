"""A run as text for the terminal, and as the generated part of the docs."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench import chart, ratios, scale
from bench.harness import Row, figure
from bench.processes import BenchmarkError

BEGIN = "<!-- Written by tools/benchmark --docs, down to the next comment. -->"
END = "<!-- End of what tools/benchmark writes. -->"
WARM = "Against the peers"


@dataclass
class Run:
    setting: dict[str, str]
    tables: dict[str, list[Row]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Run:
        tables = {title: [Row(**row) for row in rows] for title, rows in saved["tables"].items()}
        return cls(saved["setting"], tables, saved["failures"])


def line(row: Row) -> str:
    label = ", ".join(filter(None, (row.label.replace("`", ""), row.column)))
    return f"  {label:62} {_value(row):>10} {_spread(row):18} {row.note}".rstrip()


def write_docs(run: Run, page: Path) -> None:
    """Rewrites the marked part of the page, and the chart beside it."""
    before, after = around_marks(page)
    parts = ["\n".join(f"- {name}: {value}" for name, value in run.setting.items())]
    charted = [*run.tables.get(scale.TITLE, []), *run.tables.get(WARM, [])]
    drawn = [row for row in charted if row.label in (scale.UNMAPPED, *ratios.CHARTED) and row.value]
    if drawn:
        page.with_suffix(".svg").write_text(chart.draw(drawn), encoding="utf-8")
        parts.append(f"![Speed as a multiple of the peers', as in the table below]({page.stem}.svg)")
    for title, rows in run.tables.items():
        parts.append(f"### {title}")
        parts += filter(
            None, (_grid([row for row in rows if row.column]), _list([row for row in rows if not row.column]))
        )
    page.write_text("\n\n".join([before + BEGIN, *parts, END + after]), encoding="utf-8")


def around_marks(page: Path) -> tuple[str, str]:
    before, _, rest = (page.read_text(encoding="utf-8") if page.is_file() else "").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchmarkError(f"{page} must hold the line\n{BEGIN}\nand after it\n{END}")
    return before, after


def _grid(rows: list[Row]) -> str:
    columns, labels = dict.fromkeys(row.column for row in rows), dict.fromkeys(row.label for row in rows)
    cells = {(row.label, row.column): "<br>".join(filter(None, (_figure(row), row.note))) for row in rows}
    return _table(
        ["", *columns], [[label, *(cells.get((label, each), "") for each in columns)] for label in labels]
    )


def _list(rows: list[Row]) -> str:
    body = [[row.label, _figure(row), row.note] for row in rows]
    return _table(["", "measured", "from"], body)


def _table(header: list[str], body: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _figure(row: Row) -> str:
    return f"**{_value(row)}** {_spread(row)}".rstrip()


def _spread(row: Row) -> str:
    return f"({figure(row.spread[0])}\N{EN DASH}{figure(row.spread[1])})" if row.spread else ""


def _value(row: Row) -> str:
    return "-" if row.value is None else figure(row.value) + row.unit
