"""The side of the protocol. It keeps the editor's texts, and leaves all checks to a worker."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from dimtensor import __version__
from dimtensor.analysis.reading.sources import digest
from dimtensor.tools.files import absolute
from dimtensor.tools.lsp import answers
from dimtensor.tools.lsp.texts import Buffer, Text
from dimtensor.tools.lsp.worker import Worker
from dimtensor.tools.lsp.workspace import View, Workspace
from dimtensor.tools.settings import Flags

T = TypeVar("T")

IDLE = "dimtensor/idle"
"""A request that is answered once nothing is left to check."""
WATCHED = ("**/*.py", "**/pyproject.toml", "**/*baseline*.json")

_REFRESH = "workspace.inlay_hint.refresh_support"
_KINDS = [types.CodeActionKind.QuickFix, types.CodeActionKind.RefactorRewrite]


class Server(LanguageServer):
    def __init__(self, flags: Flags) -> None:
        every = types.NotebookDocumentFilterWithNotebook("*")
        sync = types.NotebookDocumentSyncOptions([every], save=True)
        super().__init__("dimtensor", __version__, notebook_document_sync=sync)
        self.is_shut_down = False
        self._flags = flags
        self._texts: dict[str, Text] = {}
        self._paths: dict[str, str] = {}
        """The path of each open file and notebook, and of each cell's notebook."""
        self._languages: dict[str, str] = {}
        self._buffers: dict[str, Buffer] = {}
        self._views: dict[str, View] = {}
        self._refresh: asyncio.Handle | None = None
        handlers: dict[str, Callable[..., Any]] = {
            types.INITIALIZE: self._initialize,
            types.INITIALIZED: self._watch,
            types.SHUTDOWN: self._shut_down,
            types.TEXT_DOCUMENT_DID_OPEN: self._open,
            types.TEXT_DOCUMENT_DID_CHANGE: self._change,
            types.TEXT_DOCUMENT_DID_CLOSE: self._close,
            types.NOTEBOOK_DOCUMENT_DID_OPEN: self._open_notebook,
            types.NOTEBOOK_DOCUMENT_DID_CHANGE: self._change_notebook,
            types.NOTEBOOK_DOCUMENT_DID_CLOSE: self._close_notebook,
            types.TEXT_DOCUMENT_DID_SAVE: self._look_around,
            types.NOTEBOOK_DOCUMENT_DID_SAVE: self._look_around,
            types.WORKSPACE_DID_CHANGE_WATCHED_FILES: self._look_around,
            types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: self._look_around,
            types.WORKSPACE_DID_CHANGE_CONFIGURATION: self._look_around,
            types.TEXT_DOCUMENT_INLAY_HINT: self._hints,
            types.TEXT_DOCUMENT_HOVER: self._hover,
            types.TEXT_DOCUMENT_CODE_ACTION: self._actions,
            IDLE: self._idle,
        }
        options = {types.TEXT_DOCUMENT_CODE_ACTION: types.CodeActionOptions(_KINDS)}
        for method, handler in handlers.items():  # pygls sets attributes, which a method refuses
            self.feature(method, options.get(method))(functools.partial(handler))

    def _can(self, capability: str) -> Any:
        found: Any = self.client_capabilities
        return functools.reduce(
            lambda a, name: getattr(a, name, None), capability.split("."), found
        )

    def _initialize(self, _: types.InitializeParams) -> None:
        """The first folder becomes the current one, as if the command were run in it."""
        with contextlib.suppress(OSError, IndexError):
            os.chdir(self._folders()[0])
        # pygls would fit the positions in a change to its own lines, before we see them.
        self.workspace.update_text_document = lambda text_doc, change: None  # type: ignore[method-assign]
        self._loop = asyncio.get_running_loop()
        self._encoding = types.PositionEncodingKind(self.workspace.position_encoding).value
        self._worker = Worker(self._flags, self._encoding, self._from_worker)
        self._look_around()

    def _watch(self, _: types.InitializedParams) -> None:
        if self._can("workspace.did_change_watched_files.dynamic_registration"):
            watchers = [types.FileSystemWatcher(pattern) for pattern in WATCHED]
            options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
            wish = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self.client_register_capability(types.RegistrationParams([wish]))

    def _shut_down(self, _: None) -> None:
        self.is_shut_down = True

    def _folders(self) -> list[Path]:
        uris = [folder.uri for folder in self.workspace.folders.values()]
        paths = map(to_fs_path, uris or [self.workspace.root_uri or ""])
        return [absolute(path) for path in paths if path]

    def _look_around(self, _: object = None) -> None:
        self._worker.look_around(self._folders())

    # Texts.

    def _path_for(self, uri: str, is_notebook: bool) -> str:
        """What has no file yet is taken to lie in the current folder."""
        path = os.path.abspath(to_fs_path(uri) or f"untitled-{digest(ascii(uri).encode())}.py")
        is_right = path.endswith(".ipynb") == is_notebook
        return path if is_right else path + (".ipynb" if is_notebook else ".py")

    def _add(self, items: Iterable[types.TextDocumentItem], path: str) -> None:
        for item in items:
            self._texts[item.uri] = Text(item.uri, item.text, item.version, self._encoding)
            self._paths[item.uri] = path
            self._languages[item.uri] = item.language_id

    def _apply(
        self,
        document: types.VersionedTextDocumentIdentifier,
        changes: Iterable[types.TextDocumentContentChangeEvent],
    ) -> None:
        for change in changes if document.uri in self._texts else ():
            self._texts[document.uri] = self._texts[document.uri].changed(change, document.version)

    def _remove(self, uris: Iterable[str]) -> None:
        for uri in uris:
            for table in (self._texts, self._paths, self._languages, self._views):
                table.pop(uri, None)

    def _hand(self, path: str, cells: Iterable[Text | None] | None) -> None:
        if cells is None:
            self._buffers.pop(path, None)
        else:
            self._buffers[path] = Buffer(path, tuple(cells))
        self._worker.hand(self._buffers)
        futures = self.protocol._request_futures  # pygls keeps that of each notification for good
        for key in [key for key, future in futures.items() if future.done()]:
            del futures[key]

    def _open(self, params: types.DidOpenTextDocumentParams) -> None:
        uri = params.text_document.uri
        self._add([params.text_document], self._path_for(uri, is_notebook=False))
        self._look_around()
        self._hand(self._paths[uri], [self._texts[uri]])

    def _change(self, params: types.DidChangeTextDocumentParams) -> None:
        uri = params.text_document.uri
        if uri in self._texts:
            self._apply(params.text_document, params.content_changes)
            self._hand(self._paths[uri], [self._texts[uri]])

    def _close(self, params: types.DidCloseTextDocumentParams) -> None:
        if path := self._paths.get(params.text_document.uri):
            self._remove([params.text_document.uri])
            self._hand(path, None)

    def _open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        uri = params.notebook_document.uri
        self._paths[uri] = self._path_for(uri, is_notebook=True)
        self._add(params.cell_text_documents, self._paths[uri])
        self._look_around()
        self._hand_notebook(uri)

    def _change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        uri, cells = params.notebook_document.uri, params.change.cells
        if cells and cells.structure:
            opened = cells.structure.did_open or ()
            closed = {one.uri for one in cells.structure.did_close or ()}
            self._remove(closed - {one.uri for one in opened})
            self._add(opened, self._paths[uri])
        for edit in (cells and cells.text_content) or ():
            self._apply(edit.document, edit.changes)
        self._hand_notebook(uri)

    def _close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        if path := self._paths.get(params.notebook_document.uri):
            self._remove([uri for uri, own in self._paths.items() if own == path])
            self._hand(path, None)

    def _hand_notebook(self, uri: str) -> None:
        def code(cell: types.NotebookCell) -> Text | None:
            is_python = self._languages.get(cell.document) == "python"
            is_code = is_python and cell.kind == types.NotebookCellKind.Code
            return self._texts.get(cell.document) if is_code else None

        notebook = self.workspace.get_notebook_document(notebook_uri=uri)
        self._hand(self._paths[uri], map(code, notebook.cells if notebook else ()))

    # Answers.

    def _from_worker(self, view: View, is_refinement: bool) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._show, view, is_refinement)

    def _show(self, view: View, is_refinement: bool) -> None:
        uri = view.text.uri
        earlier = self._views.get(uri)
        if self._texts.get(uri) is view.text:
            self._views[uri] = view
        if self.is_shut_down:
            return
        if not (is_refinement and earlier and earlier.findings == view.findings):
            found = answers.diagnostics(view)
            self.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(uri, found, view.text.version)
            )
        is_stale = is_refinement and earlier and earlier.shapes != view.shapes
        if is_stale and not self._refresh and self._can(_REFRESH):
            self._refresh = self._loop.call_soon(self._refresh_hints)

    def _refresh_hints(self) -> None:
        self._refresh = None
        self.workspace_inlay_hint_refresh(None)

    async def _ask(
        self, uri: str, question: Callable[[Workspace, str], T], is_final: bool = False
    ) -> T | None:
        """A final answer waits for the check of the whole file."""
        if (path := self._paths.get(uri)) is None:
            return None
        future = self._worker.ask(lambda space: question(space, path), path if is_final else None)
        return await asyncio.wrap_future(future)

    async def _hints(self, params: types.InlayHintParams) -> list[types.InlayHint]:
        uri = params.text_document.uri
        view, is_final = self._views.get(uri), not self._can(_REFRESH)
        if is_final or view is None or view.text is not self._texts.get(uri):
            question = functools.partial(answers.view_of, uri=uri)
            view = await self._ask(uri, question, is_final)
        return answers.hints(view, params.range) if view else []

    async def _hover(self, params: types.HoverParams) -> types.Hover | None:
        uri, at = params.text_document.uri, params.position
        formats = self._can("text_document.hover.content_format") or ()
        is_markdown = types.MarkupKind.Markdown in formats
        return await self._ask(
            uri, lambda space, path: answers.hover_at(space, path, uri, at, is_markdown)
        )

    async def _actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        uri, only = params.text_document.uri, params.context.only
        kinds = [k for k in _KINDS if not only or any(k.startswith(one) for one in only)]
        is_versioned = bool(self._can("workspace.workspace_edit.document_changes"))

        def question(space: Workspace, path: str) -> list[types.CodeAction]:
            found = answers.actions(space, path, uri, params.range, is_versioned)
            return [action for action in found if action.kind in kinds]

        return (await self._ask(uri, question, is_final=True) or []) if kinds else []

    async def _idle(self, _: object = None) -> None:
        await asyncio.wrap_future(self._worker.when_idle())
        await asyncio.sleep(0)  # a refresh of the hints goes out first
