"""Whether a cluster is fit for training, found out by training on it."""

import math
import secrets
import shlex
from dataclasses import dataclass
from typing import Any

from cluster import probe, survey
from cluster.access import named_cluster
from cluster.connection import connected
from cluster.following import await_end
from cluster.messages import JobError, some_of, tell
from containers.reports.table import size_text, table

_SHARED_BETWEEN_NODES = ("python", "ray", "numpy", "numba", "cloudpickle")  # their objects or results travel
_LEAST_SHARED_MEMORY = 256 * 2**20


@dataclass(frozen=True)
class Health:
    """What `check` found. It prints as a report, and the cluster is fit if there are no `problems`.

    Each of `nodes` has its `host`, `address`, `cpus`, `memory`, `shared_memory` and `versions`. One that ran a worker
    has `kernel_seconds` too, and all of those but the first have their link to the first, as `latency` in seconds and
    `bits_per_second`. `losses` are those of a small model on `workers` workers, and `serial_losses` those on one.
    """

    nodes: list[dict[str, Any]]
    workers: int
    losses: list[float]
    serial_losses: list[float]
    local_versions: dict[str, str]

    @property
    def problems(self) -> list[str]:
        found = []
        for name in _SHARED_BETWEEN_NODES:
            if len({node["versions"][name] for node in self.nodes}) > 1:
                places = some_of([f"{node['versions'][name]} on {node['host']}" for node in self.nodes])
                found.append(f"version mismatch: {name} is {places}. Install one version on every node.")
        for node in self.nodes:
            if node["shared_memory"] < _LEAST_SHARED_MEMORY:
                size = size_text(node["shared_memory"])
                found.append(f"/dev/shm has only {size} on {node['host']}. Under Docker, raise --shm-size.")
            if node["cpus"] >= 1 and "kernel_seconds" not in node:
                found.append(f"{node['host']} got no worker, so it was not tried. Check again when it has a free CPU.")
        if not all(math.isclose(*pair, rel_tol=1e-3) for pair in zip(self.losses, self.serial_losses, strict=True)):
            found.append("training across the nodes gave other losses than on one. Compare their libraries' versions.")
        return found

    def __str__(self) -> str:
        head = "Node", "Address", "CPUs", "Memory", "/dev/shm", "Link", "Latency", "Kernels ready"
        versions, local = self.nodes[0]["versions"], self.local_versions
        described = (
            f"{name} {versions[name]}" + (f" ({local[name]} here)" if local[name] != versions[name] else "")
            for name in _SHARED_BETWEEN_NODES
        )
        return (
            f"{table([head, *map(_row, self.nodes)], '<<>>>>>>')}\n\nOn the head: {', '.join(described)}.\n"
            f"In {len(self.losses)} steps on {self.workers} of the nodes, a small model's loss went from"
            f" {self.losses[0]:.4f} to {self.losses[-1]:.4f}; in one process, to {self.serial_losses[-1]:.4f}."
        )


def _row(node: dict[str, Any]) -> list[str]:
    sizes = f"{node['cpus']:g}", size_text(node["memory"]), size_text(node["shared_memory"])
    measures = ("bits_per_second", 1e-9, "Gbit/s"), ("latency", 1e3, "ms"), ("kernel_seconds", 1, "s")
    figures = (f"{node[name] * scale:.2f} {unit}" if name in node else "-" for name, scale, unit in measures)
    return [node["host"], node["address"], *sizes, *figures]


def check(*, address: str | None = None) -> Health:
    """Describe a cluster's nodes and links, compile the usual kernels on each node, and train a small model on all.

    The cluster is chosen as by `submit`. `JobError` is raised if it cannot run a job at all.
    """
    packages = [name for name in _SHARED_BETWEEN_NODES if name != "python"]
    with connected(named_cluster(address)) as connection:
        client, job_id = connection.client, f"check-{secrets.token_hex(4)}"
        client.start(job_id, shlex.join(["python", "-m", "cluster.trial", *packages]), connection.environment({}), {})
        tell(f"Checking {client.access.url} with job {job_id}. Nodes that are new compile their kernels first.")
        with connection.interruptible(job_id):
            job = await_end(client, job_id)
        if job.exit_code:
            raise JobError(f"the cluster could not train a small model: {survey.last_words(client, job)}")
        findings = survey.findings_of(client, job)
    return Health(**findings, local_versions=probe.describe_this_node(packages)["versions"])
