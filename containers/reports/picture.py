"""A model's layers drawn as SVG: in levels from the top down, with edges that bend only between the levels."""

import colorsys
import itertools
import os
import unicodedata
from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from containers.reports.visits import Row, Trace

_HEIGHT, _LINE, _LETTER, _GAP = 58, 16, 7.3, 18  # pixels; a letter is one of a 12-pixel monospace font
_LONGEST_LINE, _SWEEPS = 44, 12
_INK, _WIRE = "#1b1f24", "#7d8590"  # boxes are opaque, and this grey shows on white and on black
_FILLS = {"input": "#c9e4ff", "merge": "#ffdfa3", "layer": "#f3f4f6"}


class Picture:
    """A notebook shows it; `svg` is its text. `tint` gives a row a note beside its name, and a numbered colour."""

    def __init__(self, trace: Trace, tint: Callable[[Row], tuple[str, int] | None] = lambda _: None) -> None:
        self.svg = _draw(trace, list(map(tint, trace.rows)))

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg


class _Layout:
    """Its nodes are the rows, then a lane for each row whose output skips levels, which is kept free of boxes."""

    def __init__(self, trace: Trace, widths: list[float]) -> None:
        self.first, self.lanes = list[int](), dict[int, int]()
        for row in trace.rows:
            self.first.append(max((self.first[source] + 1 for source in row.sources), default=0))
        self.last, self.widths, self.above = list(self.first), list(widths), [list(row.sources) for row in trace.rows]
        for number, row in enumerate(trace.rows):
            for position, source in enumerate(row.sources):
                if self.first[number] > self.first[source] + 1:
                    lane = self.above[number][position] = self._lane_of(source)
                    self.last[lane] = max(self.last[lane], self.first[number] - 1)
        self.x = self._centres(self._columns([*trace.outputs, *reversed(range(len(trace.rows)))]))

    def _lane_of(self, source: int) -> int:
        if source not in self.lanes:
            self.lanes[source] = len(self.above)
            self.above.append([source])
            self.first.append(self.first[source] + 1)
            self.last.append(0)
            self.widths.append(0)
        return self.lanes[source]

    def _columns(self, ends: list[int]) -> list[list[int]]:
        """Unforked chains, each from its foot up. Depth first from the outputs is also from left to right."""
        readers = np.bincount([source for own in self.above for source in set(own)], minlength=len(self.above))
        columns, seen, stack = [], set[int](), ends[::-1]
        while stack:
            if (node := stack.pop()) not in seen:
                column = [node]
                while len(own := self.above[column[-1]]) == 1 and readers[own[0]] == 1 and own[0] not in seen:
                    column.append(own[0])
                seen.update(column)
                columns.append(column)
                stack += reversed(own)
        return columns

    def _centres(self, columns: list[list[int]]) -> list[float]:
        """Pull columns towards their neighbours, then part them to the right and to the left, and take the mean."""
        home = {node: index for index, column in enumerate(columns) for node in column}
        widths = [max(self.widths[node] for node in column) for column in columns]
        self.widths = [width and widths[home[node]] for node, width in enumerate(self.widths)]
        links = [(index, home[node]) for index, column in enumerate(columns) for node in self.above[column[-1]]]
        pulled, pulling = np.array([*links, *(link[::-1] for link in links), *((n, n) for n in range(len(columns)))]).T
        x = np.zeros(len(columns))
        for _ in range(_SWEEPS):
            wanted, x = np.bincount(pulled, x[pulling]) / np.bincount(pulled), np.zeros(len(columns))
            for side in (1, -1):
                taken = np.full(max(self.last) + 1, -np.inf)
                for index in range(len(columns))[::side]:
                    levels = slice(self.first[columns[index][-1]], self.last[columns[index][0]] + 1)
                    centre = max(side * wanted[index], taken[levels].max() + widths[index] / 2)
                    taken[levels] = centre + widths[index] / 2 + _GAP
                    x[index] += side * centre / 2
        x += _GAP - (x - np.array(widths) / 2).min()
        return [round(x[home[node]]) for node in range(len(self.above))]


def _printable(text: str) -> str:
    """XML cannot hold control characters, even escaped."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _lines(row: Row) -> list[str]:
    count = f" · {row.parameters:,} {'shared' if row.is_repeat else 'params'}" if row.parameters else ""
    lines = map(_printable, (row.name, row.kind + count, ", ".join(map(str, row.shapes))))
    return [line if len(line) <= _LONGEST_LINE else "…" + line[1 - _LONGEST_LINE :] for line in lines]


def _width(line: str) -> float:
    return _GAP + _LETTER * sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in line)


def _tint(number: int) -> str:
    """Pale hues, each as far as can be from those before it. A negative number gives grey."""
    hue = (0.33 + 0.382 * number) % 1
    return (
        _FILLS["layer"]
        if number < 0
        else "#" + bytes(round(255 * x) for x in colorsys.hls_to_rgb(hue, 0.85, 0.8)).hex()
    )


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag, {key.strip("_").replace("_", "-"): str(v) for key, v in attributes.items()})
    element.text = text
    return element


def _draw(trace: Trace, tints: list[tuple[str, int] | None]) -> str:
    noted = [
        row._replace(name=f"{row.name} · {own[0]}") if own else row for row, own in zip(trace.rows, tints, strict=True)
    ]
    labels = [_lines(row) for row in noted]
    layout = _Layout(trace, [max(map(_width, lines)) for lines in labels])
    x, widths, gaps = layout.x, layout.widths, [0] * (max(layout.last) + 1)
    for node, level in enumerate(layout.first):  # a wide fan gets more room to bend in
        gaps[level] = max([gaps[level], *(min(160, 34 + int(abs(x[node] - x[n])) // 8) for n in layout.above[node])])
    tops = [_GAP + level * _HEIGHT + total for level, total in enumerate(itertools.accumulate(gaps))]
    right, bottom = round(max(c + w / 2 for c, w in zip(x, widths, strict=True))) + _GAP, tops[-1] + _HEIGHT + _GAP
    size = {"width": str(right), "height": str(bottom), "viewBox": f"0 0 {right} {bottom}"}
    svg = Element("svg", size, xmlns="http://www.w3.org/2000/svg")
    head = _add(_add(svg, "defs"), "marker", id="arrowhead", markerWidth=5, markerHeight=5, refX=2.5, refY=0)
    _add(head, "path", d="M0 0H5L2.5 5Z", fill=_WIRE)  # every edge arrives from straight above

    wires = _add(svg, "g", fill="none", stroke=_WIRE, stroke_width=1.5)
    for node, sources in enumerate(layout.above):
        level, is_box = layout.first[node], node < len(trace.rows)
        start, stop = tops[level - 1] + _HEIGHT, tops[level] - 8 * is_box
        for port, source in enumerate(sorted(sources, key=x.__getitem__)):
            end = round(x[node] + widths[node] * ((port + 1) / (len(sources) + 1) - 0.5), 1)
            curve = f"M{x[source]} {start}C{x[source]} {(start + stop) / 2} {end} {(start + stop) / 2} {end} {stop}"
            if is_box:
                _add(wires, "path", d=curve, marker_end="url(#arrowhead)")
            else:
                _add(wires, "path", d=f"{curve}V{tops[layout.last[node]] + _HEIGHT}")

    boxes, outputs = _add(svg, "g", font_family="monospace", font_size=12, text_anchor="middle"), set(trace.outputs)
    for node, (row, lines) in enumerate(zip(trace.rows, labels, strict=True)):
        is_merge = len(row.sources) > 1 and len(row.shapes) == 1 and not row.parameters
        role, top = "input" if row.kind == "Input" else "merge" if is_merge else "layer", tops[layout.first[node]]
        box = _add(boxes, "g", class_=role, fill=_INK)
        _add(box, "title", _printable(row.name))
        place = {"x": f"{x[node] - widths[node] / 2:.1f}", "width": f"{widths[node]:.1f}", "y": top, "height": _HEIGHT}
        edge = {"stroke_width": 3 if node in outputs else 1, "stroke_dasharray": "5 3" if row.is_repeat else "none"}
        fill = _tint(own[1]) if (own := tints[node]) else _FILLS[role]
        _add(box, "rect", None, rx=6, fill=fill, stroke=_WIRE, **place, **edge)
        for index, line in enumerate(lines):
            _add(box, "text", line, x=x[node], y=top + 1 + _LINE * (index + 1), font_weight=400 if index else 700)
    return tostring(svg, encoding="unicode")
