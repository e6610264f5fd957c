"""The script that a private Ray starts its workers with: Ray's own, in the user's HOME.

A runtime environment could set that too, but each worker would then import Ray twice.
"""

import os
import runpy
import sys
from importlib.resources import files

if __name__ == "__main__":
    del sys.path[0]  # this folder
    if os.environ["HOME"] == os.environ["BRANCHWISE_RAYS_HOME"]:  # or else a job has asked for another
        os.environ["HOME"] = os.environ["BRANCHWISE_USERS_HOME"]
    runpy.run_path(str(files("ray") / "_private/workers/default_worker.py"), run_name="__main__")
