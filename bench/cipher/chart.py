"""The ciphers' speeds as an SVG bar chart, for someone who is choosing one."""

from dataclasses import dataclass
from itertools import groupby
from xml.sax.saxutils import escape

WIDTH, LEFT, PLOT_LEFT, PLOT_WIDTH, TOP = 760, 16, 170, 530, 84
BAR_HEIGHT, ROW_GAP, HEADING_HEIGHT = 13, 9, 26
COLOURS, INK, FAINT_INK = ("#2b6cb0", "#e08a2e"), "#1a202c", "#4a5568"


@dataclass
class Row:
    group: str
    label: str
    mb_s: list[int]  # one for each series


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, series: int) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{max(width, 1):.0f}" height="{BAR_HEIGHT - 1}" '
        f'fill="{COLOURS[series]}"/>'
    )


def draw(title: str, subtitle: str, series_names: list[str], rows: list[Row]) -> str:
    """One or two series. The rows of a group are adjacent."""
    scale = PLOT_WIDTH / max(max(row.mb_s) for row in rows)
    parts = [
        text(LEFT, 26, title, 'font-size="15" font-weight="bold"'),
        text(LEFT, 45, subtitle, f'fill="{FAINT_INK}"'),
    ]
    for series, name in enumerate(series_names):
        x = LEFT + series * WIDTH // 2
        parts += [bar(x, 60, BAR_HEIGHT, series), text(x + BAR_HEIGHT + 6, 70, name)]
    y = TOP
    for group, members in groupby(rows, lambda row: row.group):
        parts.append(text(LEFT, y + 17, group, 'font-weight="bold"'))
        y += HEADING_HEIGHT
        for row in members:
            middle = y + BAR_HEIGHT * len(row.mb_s) / 2
            parts.append(text(PLOT_LEFT - 10, middle + 4, row.label, 'text-anchor="end"'))
            for series, mb_s in enumerate(row.mb_s):
                parts += [
                    bar(PLOT_LEFT, y, scale * mb_s, series),
                    text(PLOT_LEFT + scale * mb_s + 6, y + 10, str(mb_s), 'font-size="11"'),
                ]
                y += BAR_HEIGHT
            y += ROW_GAP
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 6}" '
        f'font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *parts, "</svg>", ""])
