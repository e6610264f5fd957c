"""The examples on synthetic data, at small sizes, and the benchmark of whole passes."""

import json
import re

from tests.scripts.programs import output_of


def example(name, options):
    return output_of(f"scripts/examples/{name}.py", *options.split())


def held_out(output):
    """For each line that reports on held-out data, its figure and then its baselines."""
    lines = [line for line in output.splitlines() if "held-out synthetic" in line]
    return [[float(figure) for figure in re.findall(r"\d+\.\d+", line)] for line in lines]


def test_wide_and_deep_ranks_clicks():
    [[auc, constant]] = held_out(example("wide_and_deep", "--size 16000"))
    assert auc > constant + 0.33


def test_the_mixture_of_experts_learns_both_tasks():
    (accuracy, majority), (error, spread) = held_out(example("mixture_of_experts", "--size 4000"))
    assert accuracy > majority + 0.3
    assert error < 0.6 * spread


def test_two_towers_retrieve_the_same_on_processes():
    output = example("two_towers", "--size 8000")
    (recall, chance), on_processes = held_out(output)
    assert recall > 50 * chance
    assert on_processes == [recall, chance]
    assert "Processes(workers=2" in output
    assert float(output.split()[-1]) < 1e-9


def test_the_tuned_ensemble_beats_its_average_member():
    output = example("ensemble", "--size 1000 --rates 0.0001 0.1")
    [[ensemble, member, majority]] = held_out(output)
    assert ensemble > member + 0.04
    assert member > majority + 0.5  # which only the higher rate reaches
    assert output.count("validation accuracy") == 2


def test_the_fitting_suite_times_every_source(tmp_path):
    options = "--suites fitting --models ensemble --rounds 1 --seconds 0.001"
    output_of("-m", "scripts.benchmarks", *options.split(), "--json", tmp_path / "results.json")
    rows = json.loads((tmp_path / "results.json").read_text())["suites"]["fitting"]["rows"]
    assert len(rows) == 11
    assert "ensemble: fit, Ray Dataset" in rows
    for name in "fit", "evaluate", "predict":
        row = rows[f"ensemble: {name}"]
        assert row["% over bare"] == 100 * (row["branchwise"] / row["bare"] - 1)
        assert row["ratio"] == row["eager"] / row["branchwise"]
