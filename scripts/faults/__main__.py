"""Check that training survives faults, and print a Markdown table."""

import argparse

from scripts.benchmarks.models import MODELS

from . import campaign, cost, scenarios, soak

_SETTINGS, _ENGINES = ["processes", "ray", "hosts", "driver"], ["Threads", "Processes", "Ray"]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/reliability", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    faults = commands.add_parser("campaign", help="kill and freeze workers, hosts and drivers, and compare the results")
    faults.add_argument("--seed", type=int, default=0)
    faults.add_argument("--settings", nargs="+", choices=_SETTINGS, default=_SETTINGS)
    long = commands.add_parser("soak", help="watch memory, descriptors and the object store over long runs")
    long.add_argument("--steps", type=int, default=50_000)
    long.add_argument("--count", type=int, default=100, help="of engines to open and close")
    long.add_argument("--engines", nargs="+", choices=_ENGINES, default=_ENGINES)
    snapshots = commands.add_parser("cost", help="time snapshots and the journal")
    snapshots.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))

    options = parser.parse_args()
    if options.command == "campaign":
        print(campaign.report(own for own in scenarios.full(options.seed) if own.setting in options.settings))
    elif options.command == "soak":
        print(soak.report(options.steps, options.count, options.engines))
    else:
        print(cost.report(options.models))


if __name__ == "__main__":
    main()
