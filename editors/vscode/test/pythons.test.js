const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { test } = require("node:test");
const { advice, candidates, choose } = require("../src/pythons");

/** A folder with stand-ins for Pythons, each of which answers the probe with a state. */
function machine(t, states) {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), "dimtensor-"));
  t.after(() => fs.rmSync(root, { recursive: true }));
  const at = (name) => path.join(root, name);
  for (const [name, state] of Object.entries(states)) {
    fs.mkdirSync(path.dirname(at(name)), { recursive: true });
    fs.writeFileSync(at(name), `#!/bin/sh\necho a banner\necho ${state}\n`, { mode: 0o755 });
  }
  return at;
}

const OWN = "work/.venv/bin/python";
const STATES = { [OWN]: "dimtensor", "chosen/bin/python": "pygls", "usr/python3": "ready" };

test("the selected Python comes first, then the project's, then the one on the path", (t) => {
  const at = machine(t, STATES);
  const workspace = { selected: at("chosen"), folders: [at("work")], isTrusted: true };
  assert.deepEqual(
    candidates(workspace, { PATH: at("usr") }),
    ["chosen/bin/python", OWN, "usr/python3"].map(at),
  );
});

test("a setting is the only one to try", (t) => {
  const at = machine(t, STATES);
  const of = (setting) =>
    candidates({ setting, folders: [at("work")], isTrusted: true }, { PATH: at("usr") });
  for (const setting of [".venv", ".venv/bin/python", "${workspaceFolder}/.venv", at(OWN)]) {
    assert.deepEqual(of(setting), [at(OWN)]);
  }
  assert.deepEqual(of("python3"), [at("usr/python3")]);
  assert.deepEqual(of("~/env"), [path.join(os.homedir(), "env")]);
});

test("nothing inside a workspace that is not trusted is started", (t) => {
  const at = machine(t, STATES);
  const workspace = { selected: at("chosen"), folders: [at("work")], isTrusted: false };
  const PATH = [at("work/.venv/bin"), ".", at("usr")].join(path.delimiter);
  const env = { PATH, VIRTUAL_ENV: at("work/.venv") };
  assert.deepEqual(candidates(workspace, env), [at("usr/python3")]);
  assert.deepEqual(candidates({ ...workspace, setting: ".venv" }, env), []);
});

test("the first that is ready runs the server", async (t) => {
  const at = machine(t, STATES);
  const found = await choose([at("gone"), at(OWN), at("usr/python3")]);
  assert.deepEqual(found, { python: at("usr/python3"), state: "ready" });
});

test("if none is, the advice is for the first", async (t) => {
  const at = machine(t, STATES);
  const found = await choose([at(OWN), at("chosen/bin/python")]);
  assert.equal(
    advice(found, "my env/python").command,
    '"my env/python" -m pip install "path/to/dimtensor[lsp]"',
  );
  assert.match(advice(await choose([at("gone")]), "gone").text, /cannot start/);
  assert.match(advice(await choose([])).text, /found no Python/);
});
