"""Writing a file all or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which then takes the place of `path`, and its permissions."""
    target = Path(path).resolve()
    if os.fspath(path).endswith(os.sep) or (target.exists() and not target.is_file()):
        kind: type[OSError] = IsADirectoryError if target.is_dir() or not target.exists() else OSError
        raise kind(f"cannot save to {path}: it names a folder or a device, not a file")
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.touch(exist_ok=False)
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        draft.chmod(mode)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(f"cannot save to {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)
