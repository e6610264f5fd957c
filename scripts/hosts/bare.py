"""A Python like this one, but without Branchwise: what a cluster has that was set up for Ray alone."""

import sysconfig
import venv
from collections.abc import Iterable
from pathlib import Path


def make_python(folder: Path, lacking: Iterable[str] = ()) -> None:
    """Its packages are links to those installed here, so it takes no time or room. `lacking` names more to omit."""
    venv.create(folder, symlinks=True)
    source, target = (Path(sysconfig.get_path("purelib", vars=own)) for own in ({}, {"base": str(folder)}))
    for entry in source.iterdir():
        is_ours = entry.name in ("cluster", "containers", "parallel")
        if not is_ours and not any(name in entry.name for name in ("branchwise", *lacking)):
            (target / entry.name).symlink_to(entry)
