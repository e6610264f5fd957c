"""What a job wrote in its working directory on a private cluster, whose files go when it does."""

import io
import shutil
import zipfile
from pathlib import Path

from cluster.messages import some_of, tell

OUTPUTS = "branchwise-outputs"


def keep_outputs(private_folder: Path, archive: bytes, target: Path) -> None:
    """They get a folder of their own, so that none of the user's files is overwritten."""
    uploaded, kept = zipfile.ZipFile(io.BytesIO(archive)), []
    names = set(uploaded.namelist())
    for copy in private_folder.glob("session_latest/runtime_resources/working_dir_files/*/"):
        for path in sorted(copy.rglob("*")):
            name = path.relative_to(copy).as_posix()
            is_output = path.is_file() and "__pycache__" not in path.parts
            if is_output and (name not in names or path.read_bytes() != uploaded.read(name)):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, target / name)
                kept.append(name)
    if kept:
        tell(f"What the job wrote in its working directory is now in {target}: {some_of(kept)}")
