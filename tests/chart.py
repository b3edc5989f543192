"""Draws groups of bars as SVG."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

Panel = Mapping[str, Sequence[Sequence[float]]]
"""For each group, each series' value, and after it the end of its line if it has one."""

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7")
WIDTH, MARGIN, LEGEND, PANEL, TALLEST = 760, 20, 40, 240, 160


def bars(series: Sequence[str], panels: Mapping[str, Panel]) -> str:
    """One panel under another, each with its title."""
    height = LEGEND + PANEL * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
        ' font-family="sans-serif" font-size="12">',
        _box(0, 0, WIDTH, height, "white"),
    ]
    for n, name in enumerate(series):
        x = MARGIN + 130 * n
        parts += [_box(x, 14, 12, 12, COLOURS[n]), _text(x + 18, 24, name, "start")]
    for n, (title, panel) in enumerate(panels.items()):
        parts += _panel(LEGEND + PANEL * n, title, panel)
    return "\n".join([*parts, "</svg>\n"])


def _panel(top: int, title: str, panel: Panel) -> Iterator[str]:
    floor, room = top + PANEL - 34, (WIDTH - 2 * MARGIN) / len(panel)
    scale = TALLEST / (max(max(values) for group in panel.values() for values in group) or 1)
    yield _text(MARGIN, top + 16, title, "start", 'font-weight="bold"')
    for place, (name, group) in enumerate(panel.items()):
        width = room / (len(group) + 0.6)
        for n, values in enumerate(group):
            x = MARGIN + room * place + width * (n + 0.3)
            bar, line = values[0] * scale, values[-1] * scale
            yield _box(x, floor - bar, width - 2, bar, COLOURS[n])
            if line > bar:
                yield _box(x + width / 2 - 1.5, floor - line, 1, line - bar, "black")
            label = f"{values[-1]:.{values[-1] < 100:d}f}"
            yield _text(x + width / 2 - 1, floor - line - 4, label)
        yield _text(MARGIN + room * (place + 0.5), floor + 16, name)
    yield _box(MARGIN, floor, WIDTH - 2 * MARGIN, 1, "black")


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'


def _text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}'.strip()
    return f"<text {place}>{escape(words)}</text>"
