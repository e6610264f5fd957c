"""Which files of the working directory go to the cluster, and why the others do not."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from cluster.archives import TooLarge, zipped
from cluster.messages import JobError, some_of
from cluster.outputs import OUTPUTS
from containers.formats.extras import import_extra

LIMIT_BYTES = 100 * 2**20  # of a request to Ray's dashboard
_GENERATED = (".git", "__pycache__", ".ipynb_checkpoints", ".*_cache", OUTPUTS)
_SECRET = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pypirc", ".npmrc", ".git-credentials", "*credentials.json"),
    *(".pgpass", ".s3cfg", ".boto", "kaggle.json", "client_secret*.json", "*kubeconfig", "*.tfstate", "*.tfstate.*"),
    *("secrets.toml", "secrets.yaml", "secrets.yml", "secrets.json"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *(".ssh", ".aws", ".azure", "gcloud", ".docker", ".kube", ".gnupg", ".ray", "auth_token"),
)
_SECRECY = "may hold secrets"
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\n)+[\w+/]")  # also within JSON

_Rules = list[tuple[str, Path, Any]]  # each set of patterns, with its name and the folder that it starts from


class Upload:
    """`exclude` has patterns as in .gitignore. `include` has globs for what goes whatever else is said of it; a secret
    goes only if one is its very path, since a folder or a wildcard takes in what nobody thought of."""

    def __init__(self, root: Path, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        if not root.is_dir():
            raise JobError(f"the working directory {root} is not a folder. Give the one that holds your script.")
        self.root = root.resolve()
        self.files: dict[str, Path] = {}
        self._empty_folders: list[str] = []  # a job may write in them
        self.left_out: dict[str, str] = {}  # the reason for each; folders end in a slash
        self._wanted = {path for pattern in include for path in self._matches(pattern)}
        self._named = set(map(self._path, include))
        self._leading_to_wanted = {folder for path in self._wanted for folder in path.parents}
        self._excluded = [("--exclude", self.root, _patterns("--exclude", exclude))]
        self._visit(self.root, [], None, False)

    def report(self) -> list[str]:
        by_reason = defaultdict(list)
        for name, reason in self.left_out.items():
            by_reason[reason].append(name)
        lines = [f"Left out ({reason}): {some_of(names)}" for reason, names in by_reason.items()]
        return [*lines, "To send any of these, name it with --include."] if lines else []

    def archive(self) -> bytes:
        try:
            return zipped(self.files | dict.fromkeys(self._empty_folders, b""), LIMIT_BYTES)
        except TooLarge:
            sizes: dict[str, int] = defaultdict(int)
            for name, path in self.files.items():
                sizes["".join(name.partition("/")[:2])] += path.stat().st_size
            largest = [f"{name} ({sizes[name] / 2**20:.0f} MiB)" for name in sorted(sizes, key=lambda n: -sizes[n])]
            raise JobError(
                f"the upload is over Ray's limit of {LIMIT_BYTES >> 20} MiB, even compressed. The largest parts:"
                f" {', '.join(largest[:3])}. Leave data out with --exclude or .rayignore, and read it from storage"
                " that the cluster can reach."
            ) from None

    def _path(self, name: str) -> Path:
        return Path(os.path.normpath(self.root / name))

    def _matches(self, pattern: str) -> list[Path]:
        is_a_path = pattern and self._path(pattern).exists()  # a name may hold brackets
        names = [pattern] if is_a_path else glob.glob(pattern, root_dir=self.root, recursive=True, include_hidden=True)
        paths = list(map(self._path, names))
        if not paths or not all(path.is_relative_to(self.root) for path in paths):
            raise JobError(f"--include {pattern} matches nothing within {self.root}. Give a path or glob from there.")
        return paths

    def _visit(self, folder: Path, rules: _Rules, inherited: str | None, is_within_wanted: bool) -> None:
        """`inherited` is why the folder is left out, if it is entered only for something that was asked for."""
        for name in ".gitignore", ".rayignore":
            if (file := folder / name).is_file():
                lines = file.read_text("utf-8-sig", errors="replace").splitlines()
                rules = [*rules, (name, folder, _patterns(str(file), lines))]
        for path in sorted(folder.iterdir()):
            name, is_wanted = path.relative_to(self.root).as_posix(), path in self._wanted
            reason = _obstacle(path)
            can_be_entered = not reason and path in self._leading_to_wanted
            if not reason and path not in self._named:
                reason = _SECRECY if inherited == _SECRECY or _is_secret(path) else None
            if not reason and not is_wanted:
                applying = self._excluded if is_within_wanted else [*rules, *self._excluded]
                reason = inherited or _generation(path) or _ignoring(path, applying)
            if path.is_dir() and (not reason or can_be_entered):
                count = len(self.files)
                self._visit(path, rules, reason, is_wanted or is_within_wanted)
                if not reason and len(self.files) == count:
                    self._empty_folders.append(f"{name}/")
            elif reason:
                self.left_out[name + "/" * path.is_dir()] = reason
            else:
                self.files[name] = path


def _patterns(source: str, lines: Sequence[str]) -> Any:
    try:
        return import_extra("pathspec", "jobs").GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise JobError(f"{source} has a pattern that cannot be read: {error}") from None


def _obstacle(path: Path) -> str | None:
    if not (path.is_dir() or path.is_file()):
        return "neither file nor folder"
    if not os.access(path, os.R_OK):
        return "unreadable"
    if re.search(r"[\\\ud800-\udfff]", path.name):
        return "a name that Ray cannot unpack"
    if path.is_symlink() and any(above.resolve().is_relative_to(path.resolve()) for above in path.parents):
        return "a link to a folder above it"
    return None


def _is_secret(path: Path) -> bool:
    way_to_target = Path(os.path.relpath(path.resolve(), path.parent.resolve())).parts  # a link may lead into .aws
    is_secret = any(fnmatch(name.lower(), pattern) for name in {path.name, *way_to_target} for pattern in _SECRET)
    if not is_secret and path.is_file():
        with path.open("rb") as file:
            is_secret = bool(_PRIVATE_KEY.search(file.read(4096)))
    return is_secret


def _generation(path: Path) -> str | None:
    is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    return "generated" if is_environment or any(fnmatch(path.name, pattern) for pattern in _GENERATED) else None


def _ignoring(path: Path, rules: _Rules) -> str | None:
    """As in git, the innermost pattern that matches decides."""
    for name, folder, patterns in reversed(rules):
        verdict = patterns.check_file(path.relative_to(folder).as_posix() + "/" * path.is_dir()).include
        if verdict is not None:
            return name if verdict else None
    return None
