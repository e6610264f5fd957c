"""A program that describes every node of the cluster that it runs in. It needs only Ray, and no recent Python."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import shutil
import socket
import sys
from typing import Any

MARK = "branchwise report: "
_SECONDS = 600  # a node may first have to install the job's packages


def describe_this_node(packages: list[str]) -> dict[str, Any]:
    folders = [folder for folder in sys.path if "thirdparty_files" not in folder]  # those are Ray's own copies
    versions: dict[str, str | None] = {"python": platform.python_version()}
    for name in packages:
        found = importlib.metadata.distributions(name=name, path=folders)
        versions[name] = next((own.version for own in found), None)
    return {"host": socket.gethostname(), "shared_memory": shutil.disk_usage("/dev/shm").total, "versions": versions}


def describe_nodes(packages: list[str]) -> list[dict[str, Any]]:
    """The head comes first. A node that dies meanwhile is left out."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"]]
    nodes.sort(key=lambda node: ("node:__internal_head__" not in node["Resources"], node["NodeManagerAddress"]))
    task, described = ray.remote(num_cpus=0, max_retries=0)(describe_this_node), []
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    replies = [task.options(scheduling_strategy=place).remote(packages) for place in places]
    for index, node in enumerate(nodes):
        try:
            facts = ray.get(replies[index], timeout=_SECONDS)
        except ray.exceptions.RayError:
            if any(own["Alive"] and own["NodeID"] == node["NodeID"] for own in ray.nodes()):
                raise
            continue
        sizes = {"cpus": node["Resources"].get("CPU", 0), "memory": node["Resources"].get("memory", 0)}
        described.append({"id": node["NodeID"], "address": node["NodeManagerAddress"], **sizes, **facts})
    return described


def report(findings: object) -> None:
    print(f"\n{MARK}{json.dumps(findings)}", flush=True)


if __name__ == "__main__":
    import ray

    ray.init("auto")
    report(describe_nodes(sys.argv[1:]))
