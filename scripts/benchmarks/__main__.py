"""Time Branchwise beside its peers, and print Markdown tables. A ratio is the best peer's figure over Branchwise's."""

import argparse
import json
import platform
import re
import sys
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from parallel.cores import available_cores

from .classics import CLASSICS
from .contenders import BESIDE_NATIVE, FAN_OUT, INFERENCE, ON_RAY, TRAINING
from .models import MODELS, UNTUNED
from .race import Pace
from .runner import BenchmarkError
from .suites import SUITES, Choice
from .table import Table
from .workers import SETTINGS

_LEGEND = """suites:
  training     a step of the six standard models
  untuned      a step of models of other shapes
  inference    model(x) beside onnxruntime
  imports      models that come from PyTorch
  memory       the peak while training a deep model
  operations   single operations beside PyTorch's
  fitting      whole passes of fit, evaluate and predict
  workers      two workers beside DDP and Ray Train
  planner      strategy="auto" beside the fixed ones, and its predicted times
  predictions  what the planner expects of larger clusters
  startup      importing, compiling and planning

contenders:
  branchwise   Trainer.step, or model(x), on the default engine
  serial       Trainer.step on Serial
  loop         forward, backward and optimizer.step, written by hand
  loop-no-dx   the same with input_grad=False
  eager        plain PyTorch
  tuned        PyTorch, channels-last with the fused optimizer
  compile      tuned, under torch.compile
  ddp          tuned, on two processes that share the cores
  jax          one jitted function
  onnxruntime  inference, with all graph optimisations

in the imports suite:
  branchwise   what from_torch makes of the PyTorch model
  native       the same model, written for Branchwise

in the workers suite, where each has two workers of one thread:
  branchwise       Trainer.step on Processes or Ray
  data             the same with strategy="data"
  data-local-norm  and with sync_batch_norm=False
  ray-train        ddp, inside a TorchTrainer
  ray-actors       hand-written actors around PyTorch, each with half of the branches
  ray-tasks        two plain tasks

its settings:
""" + "\n".join(f"  {name:<16} {meaning}" for name, meaning in SETTINGS.items())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description=__doc__, epilog=_LEGEND, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option, names, default in (
        ("--suites", [*SUITES, "all"], ["training"]),
        ("--models", [*MODELS | UNTUNED | CLASSICS], []),
        ("--contenders", [*TRAINING | INFERENCE | BESIDE_NATIVE | ON_RAY | FAN_OUT], []),
        ("--settings", [*SETTINGS], []),
    ):
        summary = f"any of: {', '.join(names)} (default: {' '.join(default) or 'all'})"
        parser.add_argument(option, nargs="+", choices=names, default=default, metavar="NAME", help=summary)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender (default: 5)")
    parser.add_argument("--seconds", type=float, default=1, help="the length of a turn (default: 1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the tables as JSON")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also draw the first table as a bar chart")
    options = parser.parse_args()
    options.suites = list(SUITES) if "all" in options.suites else options.suites
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.svg and options.suites[0] not in ("training", "untuned", "inference", "memory"):
        parser.error(f"--svg cannot draw the {options.suites[0]} suite")
    return options


def describe_machine() -> str:
    processors = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return f"{available_cores()} cores of {processors[0]}"


def main() -> None:
    options, machine = parse_options(), describe_machine()
    choice = Choice(options.models, options.contenders, Pace(options.rounds, options.seconds), options.settings)
    libraries = "branchwise", "torch", "jax", "onnxruntime", "numpy"
    versions = {name: own.version for name in libraries for own in metadata.distributions(name=name)}
    print(f"{machine}; {', '.join(map(' '.join, versions.items()))}", flush=True)

    tables: dict[str, Table] = {}
    for name in options.suites:
        if not (table := SUITES[name](choice)).rows:
            print(f"The {name} suite has none of these models; see --suites.", file=sys.stderr)
            continue
        tables[name] = table
        print(f"\n{table.markdown()}", flush=True)
        if options.json:
            suites = {name: asdict(table) for name, table in tables.items()}
            report = {"machine": machine, "versions": versions, **asdict(choice.pace), "suites": suites}
            options.json.write_text(json.dumps(report, indent=2) + "\n")
        if options.svg and len(tables) == 1:
            from .chart import draw

            draw(table, machine, options.svg)
    if not tables:
        raise BenchmarkError("nothing was measured")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
