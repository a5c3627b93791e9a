// Finds the Python that runs the server. It does not use VS Code's API, so Node alone can test it.
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { promisify } = require("node:util");

const IS_WINDOWS = process.platform === "win32";
const INSIDE = IS_WINDOWS ? ["Scripts/python.exe", "python.exe"] : ["bin/python"];
const ON_PATH = IS_WINDOWS ? ["python.exe"] : ["python3", "python"];

const PROBE = `
import sys
from importlib.metadata import version
from importlib.util import find_spec
print("")
print("old" if sys.version_info < (3, 11) else "dimtensor" if not find_spec("dimtensor") else
      "pygls" if not find_spec("pygls") or int(version("pygls").split(".")[0]) < 3 else "ready")
`;

/** A Python, given itself or the folder of its environment. */
function interpreter(place) {
  return INSIDE.map((name) => path.join(place, name)).find(fs.existsSync) ?? place;
}

/**
 * The Pythons to try, in order. Starting one runs its code, so in a workspace that is not trusted
 * none is taken from inside it.
 *
 * @param {{setting: string, selected?: string, folders: string[], isTrusted: boolean}} workspace
 */
function candidates({ setting, selected, folders, isTrusted }, env = process.env) {
  const onPath = (names) =>
    (env.PATH ?? "")
      .split(path.delimiter)
      .filter((folder) => path.isAbsolute(folder))
      .flatMap((folder) => names.map((name) => path.join(folder, name)))
      .filter(fs.existsSync);
  const isInside = (file) =>
    folders.some((folder) => {
      const way = path.relative(folder, file);
      return way.split(path.sep)[0] !== ".." && !path.isAbsolute(way);
    });
  const allowed = (files) => [...new Set(files)].filter((file) => isTrusted || !isInside(file));

  if (setting) {
    const base = folders[0] ?? os.homedir();
    const text = setting
      .replace(/^~(?=$|[\\/])/, () => os.homedir())
      .replaceAll("${workspaceFolder}", () => base);
    const found = path.basename(text) === text ? onPath([text]).slice(0, 1) : [];
    return allowed([found[0] ?? interpreter(path.resolve(base, text))]);
  }
  const own = folders.flatMap((folder) => [".venv", "venv"].map((name) => path.join(folder, name)));
  const places = [isTrusted && selected, ...own, env.VIRTUAL_ENV, env.CONDA_PREFIX];
  const present = places.filter((place) => place && fs.existsSync(place)).map(interpreter);
  return allowed([...present, ...onPath(ON_PATH)]);
}

/** "ready", or what is wrong: "broken", "old", or the missing "dimtensor" or "pygls". */
async function probe(python) {
  try {
    // `-c` imports from the current folder, which must not be the workspace.
    const options = { cwd: __dirname, timeout: 20_000, windowsHide: true };
    const { stdout } = await promisify(execFile)(python, ["-c", PROBE], options);
    return stdout.trim().split("\n").pop();
  } catch {
    return "broken";
  }
}

/** The first Python that is ready, or else the first of all, which is the project's own. */
async function choose(pythons) {
  let first;
  for (const python of pythons) {
    const found = { python, state: await probe(python) };
    if (found.state === "ready") return found;
    first ??= found;
  }
  return first ?? { state: "none" };
}

/** What to tell the user, and a command that helps. `name` is how the Python is shown. */
function advice({ state }, name) {
  const pip = `${/[^\w./\\:-]/.test(name) ? `"${name}"` : name} -m pip install`;
  switch (state) {
    case "dimtensor":
      return {
        text: `dimtensor is not installed in ${name}. Install it from its clone, as the name on PyPI is another project`,
        command: `${pip} "path/to/dimtensor[lsp]"`,
      };
    case "pygls":
      return { text: "dimtensor's server needs pygls 3", command: `${pip} "pygls>=3"` };
    case "old":
      return { text: `dimtensor needs Python 3.11 or later, and ${name} is older` };
    case "none":
      return { text: "dimtensor found no Python to run its server with" };
    default:
      return { text: `dimtensor cannot start the Python ${name}` };
  }
}

module.exports = { advice, candidates, choose };
