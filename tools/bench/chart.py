"""The ratios as an SVG bar chart, on a logarithmic axis that starts at the peer's speed."""

from __future__ import annotations

import math
from html import escape

from bench.harness import TIMES, Row, figure

WIDTH, LEFT, RIGHT, TOP, STEP = 720, 90, 70, 52, 20
BAR, INK, GRID = "#2a7ab0", "#222", "#ddd"


def draw(rows: list[Row]) -> str:
    logarithms = [math.log10(value) for row in rows for value in (row.value, 1)]
    low, high = min(logarithms) - 0.1, max(logarithms) + 0.1

    def x(value: float) -> float:
        return round(LEFT + (math.log10(value) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)

    shapes, y = [], TOP
    for label in dict.fromkeys(row.label for row in rows):
        shapes.append(_text(12, y + 16, label.replace("`", ""), 'font-weight="bold"'))
        y += STEP + 4
        for row in (row for row in rows if row.label == label):
            begin, end = sorted((x(1), x(row.value)))
            shapes += [
                _text(LEFT - 8, y + 12, row.column, 'text-anchor="end"'),
                _box(begin, y + 2, round(end - begin, 1), STEP - 6, BAR),
                _text(end + 6, y + 12, f"{figure(row.value)}{TIMES}"),
            ]
            y += STEP
        y += 6

    axis = []
    for tick in (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000):
        if low <= math.log10(tick) <= high:
            axis += [
                _box(x(tick), TOP, 1, y - TOP, GRID),
                _text(x(tick), TOP - 6, f"{tick}{TIMES}", 'text-anchor="middle"'),
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" '
            f'font-family="sans-serif" font-size="12" fill="{INK}">',
            _box(0, 0, WIDTH, y, "white"),
            _text(12, 20, "Times as fast as the peer"),
            *axis,
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'
