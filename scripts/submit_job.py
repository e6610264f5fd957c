#!/usr/bin/env python3
"""`branchwise submit`, as a script: python scripts/submit_job.py [OPTIONS] -- python train.py ARGS"""

import sys

from cluster.cli import main

if __name__ == "__main__":
    main(["submit", *sys.argv[1:]])
