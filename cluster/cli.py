"""The `branchwise` command."""

import contextlib
import json
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cluster
from cluster.messages import JobError, tell
from cluster.starter import Target
from containers.reports.table import table

app = typer.Typer(
    help="Run Branchwise jobs on a Ray cluster.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they can show local variables, and so the token
)

Address = Annotated[
    str | None, Option(metavar="URL", help="The cluster's dashboard, such as http://head:8265. [default: $RAY_ADDRESS]")
]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
JobId = Annotated[str, Argument(metavar="JOB", help="As `branchwise jobs` lists it.")]


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    command: Annotated[list[str], Argument(metavar="COMMAND", help="After --, such as: python train.py --epochs 3")],
    address: Address = None,
    working_dir: Annotated[Path, Option(metavar="DIR", help="The folder to upload, where the job starts.")] = Path(),
    requirements: Annotated[Path | None, Option(metavar="FILE", help="Packages for pip to install there.")] = None,
    env: Annotated[list[str] | None, Option(metavar="K=V", help="A variable for the driver and workers.")] = None,
    include: Annotated[list[str] | None, Option(metavar="GLOB", help="Upload this, though it is left out.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="PATTERN", help="Leave this out, as .gitignore would.")] = None,
    wait: Annotated[bool, Option(help="Follow the log to the end, or only print the job's id.")] = True,
    retries: Annotated[int, Option(metavar="N", help="How often to resubmit a job whose driver was lost.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the job as JSON, and its log on stderr.")] = False,
) -> None:
    """Run a command on a cluster, and exit with its code.

    With no address and no RAY_ADDRESS, it runs on a private cluster on this machine. --env, --include and --exclude may
    be repeated.
    """
    if not all("=" in setting for setting in env or ()):
        raise JobError("--env needs a name and a value. Write --env NAME=VALUE.")
    job = cluster.submit(
        command,
        address=address,
        working_dir=working_dir,
        requirements=requirements,
        env=dict(setting.split("=", 1) for setting in env or ()),
        include=include or (),
        exclude=exclude or (),
        wait=wait,
        retries=retries,
        output=sys.stderr if as_json else None,
    )
    if as_json or not wait:
        print(_json(asdict(job)) if as_json else job.id)
    raise typer.Exit(job.exit_code or 0)


@app.command()
def jobs(address: Address = None, as_json: AsJson = False) -> None:
    """List a cluster's jobs, the oldest first."""
    found = cluster.jobs(address=address)
    head = "Job", "Status", "Exit code", "Started", "Command"
    print(_json(list(map(asdict, found))) if as_json else table([head, *map(_row, found)], "<<><<"))


@app.command()
def logs(
    job_id: JobId,
    address: Address = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends, and exit with its code.")] = False,
) -> None:
    """Print a job's log."""
    job = cluster.logs(job_id, address=address, follow=follow)
    tell(job.outcome)
    raise typer.Exit(job.exit_code or 0 if follow else 0)


@app.command()
def stop(job_id: JobId, address: Address = None, as_json: AsJson = False) -> None:
    """Stop a job, and wait until it has ended."""
    job = cluster.stop(job_id, address=address)
    print(_json(asdict(job)) if as_json else job.outcome)


@app.command()
def check(address: Address = None, as_json: AsJson = False) -> None:
    """Try a cluster's nodes and links, and warm its kernel cache.

    It trains a small model across all nodes, and exits with 1 if it finds a problem.
    """
    health = cluster.check(address=address)
    print(_json(asdict(health) | {"problems": health.problems}) if as_json else health)
    for problem in health.problems:
        tell(f"error: {problem}")
    raise typer.Exit(1 if health.problems else 0)


@app.command()
def init(
    folder: Annotated[Path, Argument(help="Where to write.")] = Path(),
    target: Annotated[Target, Option(help="Your own machines, AWS, or Kubernetes with KubeRay.")] = Target.MACHINES,
    name: Annotated[str, Option(help="Of the cluster, in lower case.")] = "branchwise",
    image: Annotated[str | None, Option(help="The name under which you will push the Docker image.")] = None,
    force: Annotated[bool, Option("--force", help="Overwrite files that exist.")] = False,
) -> None:
    """Write a training script, a Dockerfile and cluster files."""
    for path in cluster.init(folder, target=target, name=name, image=image, force=force):
        print(path)
    tell("Fill in what is marked CHANGE. The next steps are at the top of the .yaml file.")


def _row(job: cluster.Job) -> list[str]:
    code = str(job.exit_code) if job.has_ended else ""
    return [job.id, job.status, code, job.started or "", " ".join(job.command.splitlines())]


def _json(content: object) -> str:
    return json.dumps(content, indent=2)


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """So that a private cluster's outputs are kept when the terminal closes. What nohup ignores stays ignored."""
    with contextlib.ExitStack() as undo:
        for number in signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with _unwinding_on_signals():
            app(arguments, prog_name="branchwise")
    except (JobError, ImportError, OSError) as error:
        sys.exit(f"error: {error}")
