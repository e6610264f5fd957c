"""Run a command on host 0 of a Ray cluster whose hosts are network namespaces, and exit with its code.

Each host has its own name, cores, /dev/shm, temporary folder and working directory. Host 0 is the head, and works
in the current directory, which the others cannot see. All share the installed code and the kernel cache. There is
no route out, and nothing outlives the command. In Python, `scripts.hosts.hosts()` gives the command each host's
address, and ways to run a program on it, to kill it, and to cut its link.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from . import files
from .bed import Plan
from .namespaces import enclosed, search_path, unavailable


def parse_plan() -> Plan:
    parser = argparse.ArgumentParser(
        "scripts/testbed", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--hosts", type=int, choices=range(1, 5), default=2, help="(default: 2)")
    parser.add_argument("--rate", default="1gbit", help="what each host can send, or none (default: 1gbit)")
    parser.add_argument("--cpus", type=int, default=1, help="cores for each host, shared if too few (default: 1)")
    parser.add_argument("--slots", type=int, help="the CPUs that each node declares to Ray (default: --cpus)")
    parser.add_argument("--dashboard", action="store_true", help="the head takes jobs, on port 8265")
    parser.add_argument("--bare", action="store_true", help="Ray runs in a Python that lacks Branchwise")
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="with its arguments, after --")
    options = parser.parse_args()
    slots = options.cpus if options.slots is None else options.slots
    if min(options.cpus, slots) < 1:
        parser.error("--cpus and --slots must be at least 1")
    if not re.fullmatch(r"none|[1-9]\d*(\.\d+)?[kmg]bit", options.rate):
        parser.error(f"--rate must be like 100mbit or 1gbit, or none, not {options.rate!r}")
    if not files.can_hide(Path.cwd()):
        parser.error(f"the other hosts need {Path.cwd()}, so it cannot be hidden from them; run from another folder")
    rate = None if options.rate == "none" else options.rate
    return Plan(options.hosts, rate, options.cpus, slots, options.command, options.dashboard, options.bare)


def main() -> int:
    plan = parse_plan()
    if reason := unavailable():
        sys.exit(f"error: {reason}")
    modules = os.pathsep.join(filter(None, [str(files.ROOT), os.environ.get("PYTHONPATH")]))
    bed = enclosed(sys.executable, "-P", "-m", f"{__package__}.bed", json.dumps(asdict(plan)))
    signal.signal(signal.SIGINT, lambda *_: None)  # the command gets it too, and decides
    return subprocess.call(bed, env=os.environ | {"PATH": search_path(), "PYTHONPATH": modules})


if __name__ == "__main__":
    sys.exit(main())
