"""What a host sees of the file system."""

import os
import site
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import platformdirs

ROOT = Path(__file__).resolve().parents[2]
OWN = Path("/run/host")  # the same path on each host, but never the same folder; short, for Ray's sockets
TEMPORARY, HOME, WORK = OWN / "tmp", OWN / "home", OWN / "work"
BARE = Path("/run/python")  # one without Branchwise, which all hosts see


def kernel_cache() -> Path:
    return Path(os.environ.get("BRANCHWISE_CACHE") or platformdirs.user_cache_dir("branchwise")).absolute()


def installed() -> list[Path]:
    """What every host has, even if it lies in a folder that is hidden."""
    code = [ROOT / name for name in ("cluster", "containers", "parallel", "scripts/benchmarks", "scripts/hosts")]
    folders = [*code, *map(Path, (sys.prefix, sys.base_prefix, site.getusersitepackages())), kernel_cache()]
    return sorted({path for folder in folders if folder.is_dir() for path in (folder, folder.resolve())})


def can_hide(folder: Path) -> bool:
    needed = [*installed(), *map(Path, ("/usr/bin", "/usr/lib", "/etc", "/dev", "/proc", "/run", "/sys"))]
    return not any(map(folder.is_relative_to, needed)) and folder not in Path("/usr/bin").parents


def mount_empty(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)


def replace_file(path: Path, text: str) -> None:
    if path.exists():
        (substitute := Path("/run", path.name)).write_text(text)
        subprocess.run(["mount", "--bind", substitute, path], check=True)


def make_own_folders() -> None:
    mount_empty(Path("/dev/shm"))
    mount_empty(OWN)
    for folder in TEMPORARY, HOME, WORK:
        folder.mkdir()


def hide(folders: Iterable[Path]) -> None:
    """Cover each with an empty one, and bring back what is installed below it through handles opened before."""
    handles = {path: os.open(path, os.O_PATH) for path in installed()}
    for folder in sorted(filter(Path.exists, folders), reverse=True):
        mount_empty(folder)
    for path, handle in handles.items():
        if not (path.exists() and os.path.samestat(path.stat(), os.fstat(handle))):
            path.mkdir(parents=True, exist_ok=True)
            bind = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{handle}", str(path)]
            subprocess.run(bind, check=True, pass_fds=[handle])
        os.close(handle)
