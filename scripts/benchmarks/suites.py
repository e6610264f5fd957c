"""What is measured. Each suite returns a table."""

import functools
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from statistics import geometric_mean

import numpy as np

from . import fitting as passes
from . import operations as single
from . import planning, twin
from . import startup as waiting
from . import workers as pairs
from .classics import CLASSICS
from .contenders import (
    BESIDE_NATIVE,
    BESIDE_ONNXRUNTIME,
    BESIDE_PYTORCH,
    INFERENCE,
    OURS,
    PEERS,
    PRODUCTS,
    PYTORCH,
    TRAINING,
    Contender,
)
from .description import Case, Input, nn
from .job import Job
from .models import MODELS, UNTUNED, dense
from .race import CHECKED_STEPS, Pace, check_losses, check_output, race
from .runner import Runner
from .table import Row, Table


@dataclass(frozen=True)
class Choice:
    """What the user asked for. Naming no model, or no contender, asks for all."""

    models: Collection[str]
    contenders: Collection[str]
    pace: Pace
    settings: Collection[str] = ()  # of the workers and planner suites


def _chosen[T](everything: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: value for name, value in everything.items() if not names or name in names}


def _compared(label: str, figures: Mapping[str, float], peers: Collection[str]) -> Row:
    print(f"{label}: {', '.join(f'{name} {figure:.4g}' for name, figure in figures.items())}", file=sys.stderr)
    best = min((name for name in figures if name in peers), key=figures.__getitem__, default=None)
    return (
        {**figures, "best peer": best, "ratio": figures[best] / figures[OURS]}
        if best and OURS in figures
        else {**figures}
    )


def loss_check(job: Job, contenders: Mapping[str, Contender]) -> Callable[[Runner], None]:
    expected = functools.cache(lambda ranks: twin.first_losses(job, ranks, CHECKED_STEPS))

    def check(runner: Runner) -> None:
        losses = np.mean(runner.ask("answers", CHECKED_STEPS), axis=0).tolist()
        check_losses(runner.name, losses, expected(contenders[runner.name].replicas))

    return check


def _train(job: Job, contenders: Mapping[str, Contender], pace: Pace) -> dict[str, float]:
    able = {name: contender for name, contender in contenders.items() if job.case.rows % contender.ranks == 0}
    return race(job, able, loss_check(job, able), pace)


def _infer(job: Job, contenders: Mapping[str, Contender], pace: Pace) -> dict[str, float]:
    expected = twin.first_output(job)
    return race(
        job, contenders, lambda runner: check_output(runner.name, runner.ask("answers", 1)[0][0], expected), pace
    )


def _peaks(pace: Pace, size: int = 2048) -> dict[str, float]:
    """GFLOP/s in a large square product."""
    with twin.job_for(Case(nn.Sequential(nn.Linear(size, size, bias=False)), size, (Input((size,)),))) as job:
        return {name: 2 * size**3 / 1e6 / ms for name, ms in _infer(job, PRODUCTS, pace).items()}


def training(choice: Choice) -> Table:
    contenders = _chosen(TRAINING, choice.contenders)
    table = Table("Training, ms per step", [*contenders, "best peer", "ratio", "GFLOP", "% of peak"])
    peaks = functools.cache(lambda: _peaks(choice.pace))
    for name, case in _chosen(MODELS, choice.models).items():
        with twin.job_for(case) as job:
            times, gflop = _train(job, contenders, choice.pace), twin.gflop_per_step(job)
        row = table.rows[name] = _compared(name, times, PEERS) | {"GFLOP": gflop}
        if OURS in times:
            row["% of peak"] = 100 * gflop / (times[OURS] / 1000) / max(peaks().values())
            rates = ", ".join(f"{library} {rate:.0f}" for library, rate in peaks().items())
            table.note = (
                f"The peak is the best large matrix product, in GFLOP/s: {rates}. GFLOP counts direct arithmetic,"
                " so an algorithm that needs less can pass 100%."
            )
    return table


def untuned(choice: Choice) -> Table:
    contenders = _chosen({OURS: TRAINING[OURS], **PYTORCH}, choice.contenders)
    table = Table("Training other shapes, ms per step", [*contenders, "best peer", "ratio"])
    for name, case in _chosen(UNTUNED, choice.models).items():
        with twin.job_for(case) as job:
            table.rows[name] = _compared(name, _train(job, contenders, choice.pace), PEERS)
    if ratios := [row["ratio"] for row in table.rows.values() if "ratio" in row]:
        table.rows["geometric mean"] = {"ratio": geometric_mean(ratios)}
    table.note = "DDP is left out where a batch does not split evenly."
    return table


def inference(choice: Choice) -> Table:
    contenders = _chosen(INFERENCE, choice.contenders)
    table = Table("Inference, ms per call", [*contenders, "ratio"])
    cases = {name: MODELS[name] for name in ("inception", "dense", "towers", "ensemble")}
    for name, case in _chosen(cases, choice.models).items():
        for rows in 1, 64:
            with twin.job_for(replace(case, rows=rows)) as job:
                if "onnxruntime" in contenders:
                    twin.export(job)
                label = f"{name}, batch {rows}"
                table.rows[label] = _compared(label, _infer(job, contenders, choice.pace), ["onnxruntime"])
    return table


def imports(choice: Choice) -> Table:
    """Turns are half as long as elsewhere, since there are so many."""
    table = Table(
        "Models imported from PyTorch, ms", [*BESIDE_NATIVE | BESIDE_PYTORCH | INFERENCE, "best peer", "ratio"]
    )
    pace = replace(choice.pace, seconds=choice.pace.seconds / 2)
    for cases, everyone, work, measure in (
        (MODELS, BESIDE_NATIVE, "training", _train),
        (CLASSICS, BESIDE_PYTORCH, "training", _train),
        ({name: replace(case, rows=1) for name, case in CLASSICS.items()}, BESIDE_ONNXRUNTIME, "inference", _infer),
    ):
        contenders = _chosen(everyone, choice.contenders)
        for name, case in _chosen(cases, choice.models).items() if contenders else ():
            with twin.job_for(case) as job:
                if "onnxruntime" in contenders:
                    twin.export(job)
                label = f"{name}, {work}, batch {case.rows}"
                table.rows[label] = _compared(label, measure(job, contenders, pace), everyone.keys() - {OURS})
    table.note = (
        "Here branchwise runs what from_torch made of the PyTorch model, and native the same model written for it."
    )
    return table


def memory(choice: Choice) -> Table:
    contenders = _chosen({name: TRAINING[name] for name in (OURS, "eager", "tuned")}, choice.contenders)
    table = Table(
        "Peak memory in training, MB above the process after its imports", [*contenders, "best peer", "ratio"]
    )
    for case in _chosen({"dense": dense(depth=32)}, choice.models).values():
        with twin.job_for(case) as job:
            check, peaks = loss_check(job, contenders), {}
            for name, contender in [*contenders.items()] * 2:  # the second run counts: its kernels are cached
                with Runner(name, contender, job) as runner:
                    check(runner)
                    peaks[name] = runner.ask("peak_bytes")[0] / 1e6
        table.rows["dense, 32 layers"] = _compared("dense, 32 layers", peaks, PEERS)
    return table


def operations(choice: Choice) -> Table:
    rows: dict[str, Row] = {name: {**ratios} for name, ratios in single.measure(choice.pace).items()}
    columns = list(next(iter(rows.values())))
    rows["geometric mean"] = {column: geometric_mean(row[column] for row in rows.values()) for column in columns}
    note = "A call is inference; a pass is forward and backward. Where PyTorch returns a view, that is copied too."
    return Table("Single operations: eager PyTorch's time over Branchwise's", columns, rows, note)


def fitting(choice: Choice) -> Table:
    return passes.measure(_chosen(passes.CASES, choice.models), choice.pace)


def workers(choice: Choice) -> Table:
    table = Table("Two workers with one core each, ms", [OURS, *pairs.PEERS, "best peer", "ratio"], note=pairs.NOTE)
    for heat in pairs.chosen(choice.settings, choice.models, choice.contenders):
        for label, figures in pairs.rows_of(heat, pairs.run(heat, choice.pace)).items():
            table.rows[label] = _compared(label, figures, pairs.PEERS)
    return table


def planner(choice: Choice) -> Table:
    models = _chosen(MODELS | UNTUNED, choice.models)
    return planning.choices(models, _chosen(planning.SETTINGS, choice.settings), choice.pace)


def predictions(choice: Choice) -> Table:
    return planning.predictions()


def startup(choice: Choice) -> Table:
    rows: dict[str, Row] = {name: {"seconds": s} for name, s in waiting.measure(choice.pace.rounds).items()}
    note = "Planning includes filling the weights and loading the kernels. A first step also touches fresh memory."
    return Table("Start-up", ["seconds"], rows, note)


SUITES = {
    suite.__name__: suite
    for suite in (
        training,
        untuned,
        inference,
        imports,
        memory,
        operations,
        fitting,
        workers,
        planner,
        predictions,
        startup,
    )
}
