import json

import pytest

from scripts.benchmarks import workers
from tests.scripts.programs import output_of


def test_a_short_race_on_processes_reports_its_ratio(tmp_path):
    options = "--suites workers --settings processes --models ensemble --rounds 1 --seconds 0.01"
    output_of("-m", "scripts.benchmarks", *options.split(), "--json", tmp_path / "results.json")
    rows = json.loads((tmp_path / "results.json").read_text())["suites"]["workers"]["rows"]
    assert list(rows) == ["ensemble, local processes"]
    [row] = rows.values()
    assert row["ratio"] == row["ddp"] / row["branchwise"]


@pytest.mark.parametrize(
    ("settings", "models", "contenders", "expected"),
    [
        (["link"], ["towers"], ["branchwise"], [("link", "towers", ["branchwise"])]),
        ([], [], ["data-local-norm"], [("link", "inception", ["data-local-norm"])]),
        (["ray"], ["dense"], ["data", "ray-train"], [("ray", "dense", ["data", "ray-train"])]),
        ([], ["odd-inception"], [], [("processes", "odd-inception", ["branchwise"])]),
    ],
)
def test_rows_can_be_chosen(settings, models, contenders, expected):
    heats = workers.chosen(settings, models, contenders)
    assert [(heat.setting, heat.model, list(heat.contenders)) for heat in heats] == expected
