"""Views, hovers and fixes as the protocol has them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from lsprotocol import types

from dimtensor.analysis.findings import Finding
from dimtensor.tools.lsp import fixes, hover, signatures
from dimtensor.tools.lsp.drafts import Draft
from dimtensor.tools.lsp.fixes import Fix
from dimtensor.tools.lsp.pages import Moves
from dimtensor.tools.lsp.texts import Text
from dimtensor.tools.lsp.workspace import SETTINGS, File, View, Workspace
from dimtensor.tools.terminal import inert

MAX_FIXED = 5
"""The most findings that one request gets fixes for."""

Severity = types.DiagnosticSeverity


def diagnostics(view: View) -> list[types.Diagnostic]:
    found = [_diagnostic(view.text, finding) for finding in view.findings]
    if view.syntax:
        found.append(note := _diagnostic(view.text, view.syntax))
        note.severity = Severity.Information
        note.message = f"shapes are from the last text that parsed: {note.message}"
    return found


def _diagnostic(text: Text, finding: Finding) -> types.Diagnostic:
    return types.Diagnostic(
        range=text.range(finding.span),
        message=inert(finding.message),
        severity=Severity.Error if finding.severity == "error" else Severity.Warning,
        code=finding.code,
        source="dimtensor",
    )


def hints(view: View, within: types.Range) -> list[types.InlayHint]:
    """At the end of each statement that is certain to involve tensors, as a comment would be."""
    return [
        types.InlayHint(
            position=view.text.position(shown.span.end_line, shown.span.end_column),
            label=f" # {inert(f'each {shown.each}' if shown.each else shown.text)}",
            kind=types.InlayHintKind.Type,
            tooltip=f"not known: {inert(shown.reason)}" if shown.reason else None,
            padding_left=True,
        )
        for shown in view.shapes
        if shown.is_tensor and within.start.line < shown.span.end_line <= within.end.line + 1
    ]


def view_of(workspace: Workspace, path: str, uri: str) -> View | None:
    if (file := workspace.files.get(path)) and not file.is_answered:
        workspace.check(file)
    return file.views.get(uri) if file else None


def _open(workspace: Workspace, path: str, uri: str) -> File | None:
    """A file that has been parsed, if the text is still among its own."""
    file = workspace.files.get(path)
    draft = file.draft if file else None
    return file if draft and draft.source and uri in [t.uri for t in draft.texts.values()] else None


def hover_at(
    workspace: Workspace, path: str, uri: str, position: types.Position, is_markdown: bool
) -> types.Hover | None:
    file = _open(workspace, path, uri)
    if not (file and file.draft and file.draft.source):
        return None
    cell = file.draft.cell_of(uri)
    typed, checked = file.draft.buffer.texts[cell], file.draft.texts[cell]
    typed_line, column = typed.place(position)
    line = Moves(typed.lines, checked.lines).line(typed_line)
    project = workspace.project_of(file)
    if not (found := line and hover.hover(project, file.draft.source, cell, line, column)):
        return None
    span, text = Moves(checked.lines, typed.lines).span(found[0]), found[1]
    content = types.MarkupContent(types.MarkupKind.PlainText, text)
    if is_markdown:
        content = types.MarkupContent(types.MarkupKind.Markdown, hover.as_markdown(text))
    return types.Hover(content, typed.range(span) if span else None)


def actions(
    workspace: Workspace, path: str, uri: str, within: types.Range, is_versioned: bool
) -> Iterator[types.CodeAction]:
    """Those for the findings on some lines, and for a function that starts on the first."""
    view, file = view_of(workspace, path, uri), _open(workspace, path, uri)
    if not (view and file and file.draft) or file.draft.errors:
        return
    draft, project, answers = file.draft, workspace.project_of(file), file.answers
    first, last = view.text.place(within.start)[0], view.text.place(within.end)[0]

    def offer(
        key: Hashable, work: Callable[[], Fix | None], kind: types.CodeActionKind, **more: object
    ) -> Iterator[types.CodeAction]:
        if key not in answers:
            answers[key] = work()
        if fix := answers[key]:
            edit = _edit(draft, fix, is_versioned)
            yield types.CodeAction(inert(fix.title), kind, edit=edit, **more)  # type: ignore[arg-type]

    def for_finding(finding: Finding) -> Iterator[types.CodeAction]:
        kind, own = types.CodeActionKind.QuickFix, [_diagnostic(view.text, finding)]
        mend, ignore = fixes.mending, fixes.ignoring
        yield from offer(
            (mend, finding),
            lambda: mend(project, draft, finding),
            kind,
            diagnostics=own,
            is_preferred=True,
        )
        yield from offer((ignore, finding), lambda: ignore(draft, finding), kind, diagnostics=own)

    here = [f for f in view.findings if f.span.line <= last and first <= f.span.end_line]
    for finding in [finding for finding in here if finding.code != SETTINGS][:MAX_FIXED]:
        yield from for_finding(finding)
    cell, kind = draft.cell_of(uri), types.CodeActionKind.RefactorRewrite
    yield from offer(
        (cell, first), lambda: signatures.annotating(project, draft, cell, first), kind
    )


def _edit(draft: Draft, fix: Fix, is_versioned: bool) -> types.WorkspaceEdit:
    edits: dict[Text, list[types.TextEdit]] = {}
    for at, new in fix.edits:
        text = draft.texts[at.cell]
        lines = new.replace("\n", "\r\n") if "\r\n" in text.content else new
        edits.setdefault(text, []).append(types.TextEdit(text.range(at), lines))
    if not is_versioned:
        return types.WorkspaceEdit(changes={text.uri: own for text, own in edits.items()})
    version_of = types.OptionalVersionedTextDocumentIdentifier
    changes = [
        types.TextDocumentEdit(version_of(t.uri, t.version), own) for t, own in edits.items()
    ]
    return types.WorkspaceEdit(document_changes=changes)
