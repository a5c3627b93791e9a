"""Gets a model's files, from a folder or from the Hugging Face Hub."""

from __future__ import annotations

import importlib
import os
import re
from pathlib import Path
from typing import Any

from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoint_files import INDEX, NEVER_UNPICKLED, WEIGHTS, shard_names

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


class Folder:
    """A model on the disk."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, name: str) -> Path | None:
        return self.path / name if (self.path / name).is_file() else None

    def weights(self) -> Path:
        return self.path


class HubModel:
    """A model on the hub. A file is downloaded, with a progress bar, when it is asked for."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.hub = import_extra("huggingface_hub", f"{name} is not a folder, and downloading it")
        self.name, self.revision = name, revision
        self.outage = self._probe()

    def _probe(self) -> str | None:
        """Why the hub is out of reach, if it is. A download would retry for half a minute."""
        try:
            url = self.hub.hf_hub_url(self.name, CONFIG, revision=self.revision)
            self.hub.get_hf_file_metadata(url)
        except self.hub.errors.EntryNotFoundError:
            pass
        except Exception as error:  # its class depends on which HTTP library the hub client uses
            status = getattr(getattr(error, "response", None), "status_code", None)
            if isinstance(error, self.hub.errors.GatedRepoError):
                return "it is gated: accept its terms on the hub, and run `hf auth login`"
            if status in (401, 403, 404) or isinstance(error, self.hub.errors.HFValidationError):
                at = f" at revision {self.revision}" if self.revision else ""
                raise FileNotFoundError(
                    f"{self.name} is neither a folder nor a model that you can read on the hub{at}"
                ) from None
            return f"the hub cannot be reached ({_first_line(error)})"
        return None

    def file(self, name: str) -> Path | None:
        """The file's place in the cache, or None if the model has no such file."""
        try:
            options = {"revision": self.revision, "local_files_only": self.outage is not None}
            return Path(self.hub.hf_hub_download(self.name, name, **options))
        except self.hub.errors.LocalEntryNotFoundError as error:
            if self.outage and name != CONFIG:
                return None
            raise self._not_downloaded(self.outage or _first_line(error)) from None
        except self.hub.errors.EntryNotFoundError:
            return None
        except Exception as error:  # its class depends on which HTTP library the hub client uses
            if (
                isinstance(error, OSError)
                and error.errno
                and not isinstance(error, ConnectionError)
            ):
                raise  # the disk's fault, which it names
            reason = f"{name} did not arrive whole ({_first_line(error)}); try again"
            raise self._not_downloaded(reason) from error

    def weights(self) -> Path:
        if whole := self.file(WEIGHTS):
            return whole
        index = self.file(INDEX)
        shards = [self.file(name) for name in shard_names(index)] if index else []
        if self.outage and not (index and all(shards)):
            raise self._not_downloaded(self.outage)
        if index is None:
            raise CheckpointError(
                f"{self.name} has no {WEIGHTS}. It may have pickled weights, {NEVER_UNPICKLED}"
            )
        return index

    def _not_downloaded(self, reason: str) -> ConnectionError:
        return ConnectionError(f"cannot download {self.name}: {reason}")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def locate(name_or_folder: str | os.PathLike[str], revision: str | None) -> Folder | HubModel:
    path = Path(name_or_folder).expanduser()
    if path.is_dir():
        return Folder(path)
    if path.is_file():
        raise NotADirectoryError(f"{path} is a file; name the folder that holds it and {CONFIG}")
    if isinstance(name_or_folder, str) and _HUB_NAME.fullmatch(name_or_folder):
        return HubModel(name_or_folder, revision)
    raise FileNotFoundError(f"there is no folder {path}")
