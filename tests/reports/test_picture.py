"""The SVG drawing, read back as geometry."""

import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import containers as c
from tests.reports.models import densenet, inception, siamese


def tangle(seed):
    random, values = np.random.default_rng(seed), [c.Input(("N", 4)) for _ in range(3)]
    for _ in range(40):
        chosen = tuple(values[n] for n in random.integers(len(values), size=random.integers(1, 4)))
        values.append(c.add(chosen) if chosen[1:] else c.Linear(4, 4)(chosen[0]))
    return c.Model(tuple(values[:3]), (values[10], *values[-6:])), None


CASES = {
    "inception": lambda: (inception(), ("N", 16, 8, 8)),
    "densenet": lambda: (densenet(), None),
    "siamese": lambda: (siamese(), None),
    "one layer": lambda: (c.ReLU(), (1, 2)),
    **{f"tangle {seed}": lambda seed=seed: tangle(seed) for seed in range(5)},
}


@pytest.fixture(params=CASES)
def drawn(request):
    model, spec = CASES[request.param]()
    return ElementTree.fromstring(model.picture(spec).svg), model.summary(spec).rows


def corners(svg):
    """Left, top, right and bottom of each box."""
    boxes = np.array([[float(r.get(key)) for key in ("x", "y", "width", "height")] for r in svg.findall(".//{*}rect")])
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def wires(svg):
    """Where each starts, where its curve ends, and for a lane, how far down it then runs."""
    for path in svg.findall("{*}g/{*}path"):
        numbers = [float(n) for n in re.findall(r"-?[\d.]+", path.get("d"))]
        assert bool(path.get("marker-end")) == (len(numbers) == 8)
        yield tuple(numbers[:2]), tuple(numbers[6:8]), numbers[8] if numbers[8:] else None


def overlapping(boxes, left, top, right, bottom):
    return np.flatnonzero((boxes[:, 0] < right) & (boxes[:, 2] > left) & (boxes[:, 1] < bottom) & (boxes[:, 3] > top))


def test_each_row_has_a_box_with_its_facts(drawn):
    svg, rows = drawn
    for box, row in zip(svg.findall(".//{*}g[@class]"), rows, strict=True):
        name, kind, shape = (text.text for text in box.findall("{*}text"))
        assert (name, kind.split()[0], shape) == (row.name, row.kind, str(row.shapes[0]))
        assert (f"{row.parameters:,}" in kind.split()) == bool(row.parameters)


def test_boxes_are_apart_and_on_the_page(drawn):
    boxes = corners(svg := drawn[0])
    assert [overlapping(boxes, *box).tolist() for box in boxes] == [[n] for n in range(len(boxes))]
    assert boxes.min() > 0
    assert (boxes[:, 2:] < [float(svg.get("width")), float(svg.get("height"))]).all()


def test_no_wire_passes_through_a_box(drawn):
    boxes = corners(drawn[0])
    for (x0, y0), (x1, y1), foot in wires(drawn[0]):
        assert not overlapping(boxes, min(x0, x1) - 1, y0, max(x0, x1) + 1, y1).size
        assert not (foot and overlapping(boxes, x1 - 1, y1, x1 + 1, foot).size)


def test_arrows_lead_from_each_source_to_its_reader(drawn):
    svg, rows = drawn
    boxes, found = corners(svg), []
    lanes = [(start, end, foot) for start, end, foot in wires(svg) if foot]
    for (x0, y0), (x1, y1), _ in (wire for wire in wires(svg) if not wire[2]):
        x0, y0 = next((start for start, (x, y), foot in lanes if x == x0 and y < y0 <= foot), (x0, y0))
        found.append((*overlapping(boxes, x0, y0 - 1, x0, y0), *overlapping(boxes, x1, y1, x1, y1 + 10)))
    assert sorted(found) == sorted((source, number) for number, row in enumerate(rows) for source in row.sources)


@pytest.mark.parametrize("name", ["inception", "siamese"])
def test_plain_branches_do_not_cross(name):
    model, spec = CASES[name]()
    for (a, a_end, _), (b, b_end, _) in itertools.combinations(wires(ElementTree.XML(model.picture(spec).svg)), 2):
        assert a[1] != b[1] or (a[0] - b[0]) * (a_end[0] - b_end[0]) >= 0


def test_inputs_merges_and_layers_differ_in_colour():
    fills = [rect.get("fill") for rect in ElementTree.XML(siamese().picture().svg).findall(".//{*}rect")]
    colours = {row.kind: fill for row, fill in zip(siamese().summary().rows, fills, strict=True)}
    assert (colours["Add"], colours["ReLU"]) == (colours["Subtract"], colours["Linear"])
    assert len({colours["Input"], colours["Add"], colours["Linear"]}) == 3


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in ("</text><script>alert(1)</script>", "\" onload='x' &amp; ]]>", "<!--", "分岐")),
        ("a\0b\n\ud800", r"a\x00b\n\ud800"),
    ],
    ids=range(5),
)
def test_names_stay_text(name, shown, tmp_path):
    c.Sequential({name: c.ReLU()}).picture(c.Input((1, 2), name=name)).save(tmp_path / "model.svg")
    svg, plain = ElementTree.parse(tmp_path / "model.svg"), ElementTree.XML(c.ReLU().picture((1, 2)).svg)
    assert [(e.tag, e.keys()) for e in svg.iter()] == [(e.tag, e.keys()) for e in plain.iter()]
    assert [text.text for text in svg.findall(".//{*}text")[::3]] == [shown, shown]


def test_a_notebook_is_given_the_drawing():
    picture = siamese().picture()
    assert picture._repr_svg_() == picture.svg
    assert ElementTree.XML(picture.svg).tag == "{http://www.w3.org/2000/svg}svg"


def test_a_wide_and_deep_model_takes_a_few_elements_per_layer():
    deep = c.ReLU()
    for _ in range(500):
        deep = c.Concat(c.ReLU(), deep)
    svg = ElementTree.XML(c.Concat(deep, *(c.ReLU() for _ in range(2000))).picture(("N", 2)).svg)
    assert len(corners(svg)) == 3003
    assert len(list(wires(svg))) < 3 * 3003
