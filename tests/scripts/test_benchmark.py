import json
from pathlib import Path

import numpy as np
import pytest

from scripts.benchmarks import twin
from scripts.benchmarks.contenders import TRAINING
from scripts.benchmarks.models import MODELS, ensemble
from scripts.benchmarks.race import check_losses, check_output
from scripts.benchmarks.runner import BenchmarkError, Runner
from tests.scripts.programs import output_of


def test_a_short_race_reports_the_ratio_of_its_times(tmp_path: Path) -> None:
    options = "--models ensemble --contenders branchwise eager --rounds 1 --seconds 0.01"
    output = output_of("-m", "scripts.benchmarks", *options.split(), "--json", tmp_path / "results.json")
    row = json.loads((tmp_path / "results.json").read_text())["suites"]["training"]["rows"]["ensemble"]
    assert row["ratio"] == row["eager"] / row["branchwise"]
    assert f"| eager | {row['ratio']:.2f}x |" in output


def test_arithmetic_is_counted_without_the_input_gradient() -> None:
    products = 2 * 8 * 512 * 1024 + 3 * 8 * 1024 * 256 + 3 * 2048 * 10
    with twin.job_for(MODELS["towers"]) as job:
        assert twin.gflop_per_step(job) == 2 * 256 * products / 1e9


@pytest.mark.parametrize("losses", [[2.301, 2.0, 1.7], [2.3, 2.3, 2.3], [2.3, 2.0, np.nan]])
def test_other_losses_are_refused(losses: list[float]) -> None:
    with pytest.raises(BenchmarkError, match="peer disagrees"):
        check_losses("peer", losses, [2.3, 2.0, 1.7])


@pytest.mark.parametrize("output", [np.float32([1, 2.001]), np.float32([1, np.nan]), np.float64([1, 2])])
def test_other_outputs_are_refused(output: np.ndarray) -> None:
    with pytest.raises(BenchmarkError, match="peer"):
        check_output("peer", output, np.float32([1, 2]))


def test_a_contender_that_dies_is_named() -> None:
    with twin.job_for(ensemble(2)) as job:
        job.save_weights({})
        with Runner("ours", TRAINING["branchwise"], job) as runner, pytest.raises(BenchmarkError, match="ours died"):
            runner.ask("answers", 1)
