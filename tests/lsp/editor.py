"""An editor as the server sees one: JSON over the pipes of a real process. It uses no pygls."""

import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATIENCE = 120
CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
WHOLE = {"start": {"line": 0, "character": 0}, "end": {"line": 10**6, "character": 0}}


class Editor:
    def __init__(self, folder, encoding="utf-16", start=("-m", "dimtensor", "lsp"), is_plain=False):
        self.folder, self.encoding = folder, encoding
        self.texts, self.versions, self.published, self.heard = {}, {}, {}, []
        variables = {
            k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "CONDA_PREFIX")
        }
        variables.pop("PYTHONSAFEPATH", None)
        self.process = subprocess.Popen(
            [sys.executable, *start],
            cwd=folder,
            env=variables | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._inbox, self._count = queue.Queue(), 0
        threading.Thread(target=self._read, daemon=True).start()
        capabilities = {
            "general": {"positionEncodings": [encoding]},
            "textDocument": {"hover": {"contentFormat": ["markdown"]}},
            "notebookDocument": {"synchronization": {}},
            "workspace": {
                "inlayHint": {"refreshSupport": True},
                "workspaceEdit": {"documentChanges": True},
                "didChangeWatchedFiles": {"dynamicRegistration": True},
            },
        }
        self.capabilities = self.request(
            "initialize",
            processId=None,
            rootUri=folder.as_uri(),
            capabilities={} if is_plain else capabilities,
        )["capabilities"]
        self.notify("initialized")

    def _read(self):
        with self.process.stdout as pipe:
            while header := pipe.readline():
                while pipe.readline().strip():
                    pass
                self._inbox.put(json.loads(pipe.read(int(header.partition(b":")[2]))))
        self._inbox.put(None)

    def send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def notify(self, method, **params):
        self.send(method=method, params=params)

    def receive(self):
        message = self._inbox.get(timeout=PATIENCE)
        assert message is not None, "the server has ended"
        if "method" in message:
            self.heard.append(message)
            if "id" in message:
                self.send(id=message["id"], result=None)
            elif message["method"] == "textDocument/publishDiagnostics":
                self.published[message["params"]["uri"]] = message["params"]
        return message

    def request(self, method, **params):
        self._count += 1
        self.send(id=self._count, method=method, params=None if method == "shutdown" else params)
        while "method" in (message := self.receive()) or message["id"] != self._count:
            pass
        assert "error" not in message, message["error"]
        return message["result"]

    def end(self):
        """The exit code."""
        try:
            self.request("shutdown")
            self.send(method="exit")
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.process.stdin.close()

    def uri(self, name):
        return name if ":" in name else (self.folder / name).as_uri()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, encoding="utf-8")
        changes = [{"uri": self.uri(name), "type": 2} for name in files]
        self.notify("workspace/didChangeWatchedFiles", changes=changes)

    def item(self, name, text, language="python"):
        self.texts[name], self.versions[name] = text, 1
        return {"uri": self.uri(name), "languageId": language, "version": 1, "text": text}

    def open(self, name, text):
        self.notify("textDocument/didOpen", textDocument=self.item(name, text))

    def close(self, name):
        del self.texts[name]
        self.notify("textDocument/didClose", textDocument={"uri": self.uri(name)})

    def position(self, name, offset):
        *lines, last = self.texts[name][:offset].split("\n")
        codec, size = CODECS[self.encoding]
        return {"line": len(lines), "character": len(last.encode(codec)) // size}

    def offset(self, name, position):
        lines = self.texts[name].split("\n")
        codec, size = CODECS[self.encoding]
        start = lines[position["line"]].encode(codec)[: position["character"] * size].decode(codec)
        return sum(len(line) + 1 for line in lines[: position["line"]]) + len(start)

    def covered(self, name, range):
        return self.texts[name][self.offset(name, range["start"]) : self.offset(name, range["end"])]

    def change(self, name, old, new, start=None):
        """The document and the changes for a notification."""
        text = self.texts[name]
        start = text.index(old) if start is None else start
        range = {"start": self.position(name, start), "end": self.position(name, start + len(old))}
        self.texts[name] = text[:start] + new + text[start + len(old) :]
        self.versions[name] += 1
        document = {"uri": self.uri(name), "version": self.versions[name]}
        return document, [{"range": range, "text": new}]

    def replace(self, name, old, new, start=None):
        document, changes = self.change(name, old, new, start)
        self.notify("textDocument/didChange", textDocument=document, contentChanges=changes)

    def answer(self, name):
        """The first diagnostics for the latest text."""
        while self.published.get(self.uri(name), {}).get("version") != self.versions[name]:
            self.receive()
        return self.published[self.uri(name)]["diagnostics"]

    def diagnostics(self, name):
        """Those that there are in the end."""
        self.request("dimtensor/idle")
        return self.published.get(self.uri(name), {}).get("diagnostics", [])

    def found(self, name):
        return [(one["range"]["start"]["line"] + 1, one["code"]) for one in self.diagnostics(name)]

    def ask(self, method, name, **params):
        document = {"uri": self.uri(name)}
        return self.request(f"textDocument/{method}", textDocument=document, **params)

    def hints(self, name):
        """Each label, by the text of the line before it."""
        hints = self.ask("inlayHint", name, range=WHOLE)
        ends = {self.offset(name, hint["position"]): hint["label"] for hint in hints}
        ends = {end: label.removeprefix(" # ") for end, label in ends.items()}
        return {self.texts[name][:end].split("\n")[-1].strip(): ends[end] for end in ends}

    def at(self, name, marked):
        """The position of the ^ in a piece of a text."""
        start = self.texts[name].index(marked.replace("^", ""))
        return self.position(name, start + marked.index("^"))

    def hover(self, name, marked):
        """The lines inside the block of code."""
        found = self.ask("hover", name, position=self.at(name, marked))
        return found and found["contents"]["value"].split("\n")[1:-1]

    def actions(self, name, marked):
        """The text after each action, by its title."""
        at = self.at(name, marked)
        range, context, results = {"start": at, "end": at}, {"diagnostics": []}, {}
        for action in self.ask("codeAction", name, range=range, context=context):
            (change,) = action["edit"]["documentChanges"]
            assert change["textDocument"] == {"uri": self.uri(name), "version": self.versions[name]}
            text = self.texts[name]
            edits = [
                (*(self.offset(name, edit["range"][end]) for end in ("start", "end")), edit)
                for edit in change["edits"]
            ]
            for start, end, edit in sorted(edits, key=lambda one: -one[0]):
                text = text[:start] + edit["newText"] + text[end:]
            results[action["title"]] = text
        return results
