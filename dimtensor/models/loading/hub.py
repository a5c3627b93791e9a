"""Gets a model's files, from a folder or from the Hugging Face Hub."""

from __future__ import annotations

import importlib
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoints.files import INDEX, NEVER_UNPICKLED, QUANTIZED, WEIGHTS, shard_names

CONFIG = "config.json"

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def import_extra(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(
            f"{purpose} needs {module}: `pip install {module}`, "
            "or install dimtensor with its 'pretrained' extra"
        ) from None


def is_inside(name: str) -> bool:
    """Whether a path that a model's file gives stays within the model's folder."""
    path = PureWindowsPath(name)  # which knows both separators
    return not path.anchor and ".." not in path.parts


class Folder:
    """A model on the disk."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_disk(self, name: str) -> Path | None:
        return self.path / name if (self.path / name).is_file() else None

    file = on_disk

    def weights(self, name: str | None) -> Path | None:
        return self.file(name) if name else self.path


class HubModel:
    """A model on the hub. Its client downloads, retries, and falls back on its cache."""

    def __init__(self, name: str, revision: str | None, first: str) -> None:
        self.name, self.revision, self.first = name, revision, first
        self.config = self._download(first)
        if self.config:  # its folder is named for its commit, from which the rest must come too
            self.revision = self.config.parent.name

    @property
    def hub(self) -> Any:
        return import_extra("huggingface_hub", f"{self.name} is not a folder, and downloading it")

    def on_disk(self, name: str) -> Path | None:
        return Folder(self.config.parent).file(name) if self.config else None

    def file(self, name: str) -> Path | None:
        """The file's place in the cache, or None if the model has no such file."""
        if name == self.first:
            return self.config
        known = self.hub.try_to_load_from_cache(self.name, name, revision=self.revision)
        if known and self.config:
            return self.on_disk(name)  # the cache also knows of files that a commit lacks
        return self._download(name)

    def weights(self, name: str | None) -> Path | None:
        """The file or index of that name, or else the usual one, with any shards beside it."""
        if name:
            path = self.file(name)
        elif not (path := self.on_disk(WEIGHTS) or self.on_disk(INDEX) or self.on_disk(QUANTIZED)):
            path = self.file(WEIGHTS) or self.file(INDEX) or self.file(QUANTIZED)
            if not path:
                raise CheckpointError(
                    f"{self.name} has no {WEIGHTS}. It may have pickled weights, {NEVER_UNPICKLED}"
                )
        if path and path.suffix == ".json":
            for shard in shard_names(path):
                self.file(Path(name or INDEX).parent.joinpath(shard).as_posix())
        return path

    def _download(self, name: str) -> Path | None:
        """Gives each of the client's failures the built-in class that docs/models.md lists."""
        client, errors = self.hub, importlib.import_module("huggingface_hub.errors")
        try:
            return Path(client.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # its class depends on which HTTP library the client uses
            uncached = isinstance(error, errors.LocalEntryNotFoundError)
            cause = (error.__cause__ or error) if uncached else error
            status = getattr(getattr(cause, "response", None), "status_code", None)
            if isinstance(error, errors.EntryNotFoundError) and not uncached:
                return None
            if isinstance(error, errors.GatedRepoError):
                reason = "it is gated: accept its terms on the hub, and run `hf auth login`"
            elif name == self.first and (
                status in (401, 403, 404) or isinstance(error, errors.HFValidationError)
            ):
                at = f" at revision {self.revision}" if self.revision else ""
                raise FileNotFoundError(
                    f"{self.name} is neither a folder nor a model that you can read on the hub{at}"
                ) from error
            elif status == 404:  # a mirror does not say that it is only the file that is missing
                return None
            elif uncached or status or isinstance(error, RuntimeError):  # the client gave up
                reason = f"{name} is not cached, and the hub cannot be reached ({_gist(cause)})"
            elif getattr(error, "errno", None) and not isinstance(error, ConnectionError):
                raise  # the disk's fault, which it names
            else:
                reason = f"{name} did not arrive whole ({_gist(error)}); try again"
            raise ConnectionError(f"cannot download {self.name}: {reason}") from error


def _gist(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def download(
    name_or_folder: str | os.PathLike[str], *files: str, revision: str | None = None
) -> Path:
    """The folder with a model's config.json, its safetensors weights and these other `files`.

    A name is looked up on the Hugging Face Hub, and a folder is returned as it is.
    """
    source = locate(name_or_folder, revision)
    paths = [source.file(file) for file in (CONFIG, *files)]
    if paths[0] is None or None in paths:
        raise FileNotFoundError(f"{name_or_folder} has no {(CONFIG, *files)[paths.index(None)]}")
    source.weights(None)
    return paths[0].parent


def locate(
    name_or_folder: str | os.PathLike[str], revision: str | None, first: str = CONFIG
) -> Folder | HubModel:
    """`first` is a file that it is sure to have, which settles the commit on the hub."""
    path = Path(name_or_folder).expanduser()
    if path.is_dir():
        return Folder(path.absolute())
    if path.is_file():
        raise NotADirectoryError(f"{path} is a file; name the folder that holds it and {first}")
    if isinstance(name_or_folder, str) and _HUB_NAME.fullmatch(name_or_folder):
        return HubModel(name_or_folder, revision, first)
    raise FileNotFoundError(f"there is no folder {path}")
