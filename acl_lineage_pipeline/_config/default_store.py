"""Finds the directory in which `run` keeps its store when the config names none.

Each config has a folder of its own in the user's state directory, named after the paths of its
files. Editing a config therefore keeps its store, and two configs never share one.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import platformdirs

from .._model.digests import short_hash
from ..errors import ConfigError

_APPLICATION = "acl-lineage"
_LABEL = "config.json"
_LABEL_VERSION = 1


@attrs.frozen
class DefaultStore:
    """One config's folder in the state directory. It need not exist yet."""

    directory: Path
    files: tuple[str, ...]
    """The absolute paths of the config's files."""

    def create(self) -> None:
        """Make the folder, with a label that names the config's files. Raises `ConfigError`."""
        label = self.directory / _LABEL
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"cannot make the store {self.directory}: {error.strerror}. Name a `directory` in "
                "a `file_storage` extension, or set STATE_DIRECTORY"
            ) from None
        if not label.exists():
            with contextlib.suppress(OSError):  # the store will report a full or read-only disk
                label.write_text(json.dumps({"version": _LABEL_VERSION, "files": self.files}))


def store_for(files: Sequence[str], other_sources: object) -> DefaultStore:
    """Return the default store of the config that `files` make up.

    `other_sources` tells apart configs that are in no file. A store that exists is found even if
    the files are named by other paths, such as through a link.
    """
    # Links are not resolved: a Kubernetes ConfigMap's target changes with each edit.
    paths = tuple(sorted(set(map(os.path.abspath, files))))
    stem = Path(paths[0]).stem[:40] if paths else "default"
    name = f"{stem}-{short_hash([list(map(ascii, paths)), other_sources], 12)}"
    own = DefaultStore(_roots()[0] / name, paths)
    if not paths or own.directory.exists():
        return own
    real_paths = set(map(os.path.realpath, paths))
    same = (s for s in existing_stores() if set(map(os.path.realpath, s.files)) == real_paths)
    return next(same, own)


def existing_stores() -> Iterator[DefaultStore]:
    """Yield each default store that this user can read."""
    for root in _roots():
        for label in sorted(root.glob(f"*/{_LABEL}")) if os.access(root, os.R_OK) else ():
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                yield DefaultStore(label.parent, tuple(json.loads(label.read_bytes())["files"]))


def _roots() -> list[Path]:
    """Return the folder in which stores are made, then the others in which they are sought.

    The last is systemd's `StateDirectory=acl-lineage`, for a command that runs outside the unit.
    """
    from_systemd = filter(None, os.environ.get("STATE_DIRECTORY", "").split(os.pathsep))
    own = platformdirs.user_state_path(_APPLICATION, appauthor=False)
    return list(dict.fromkeys([*map(Path, from_systemd), own, Path("/var/lib", _APPLICATION)]))
