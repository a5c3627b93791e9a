// Starts `dimtensor lsp`, which does all the work, and starts it anew when its Python changes.
const vscode = require("vscode");
const { LanguageClient, State } = require("vscode-languageclient/node");
const { advice, candidates, choose } = require("./pythons");

const DOCUMENTS = ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({
  scheme,
  language: "python",
}));
const RESTART = { title: "Restart", command: "dimtensor.restart" };
const SHOW_LOG = { title: "Show log", command: "dimtensor.showLog" };

let client, log, status, memory, pythonExtension;
let turn = Promise.resolve();

function activate(context) {
  memory = context.workspaceState;
  log = vscode.window.createOutputChannel("dimtensor", { log: true });
  status = vscode.languages.createLanguageStatusItem("dimtensor", DOCUMENTS);
  status.name = status.text = "dimtensor";
  context.subscriptions.push(
    log,
    status,
    vscode.commands.registerCommand(RESTART.command, () => restart({ isAsked: true })),
    vscode.commands.registerCommand(SHOW_LOG.command, () => log.show()),
    vscode.workspace.onDidGrantWorkspaceTrust(() => restart()),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("dimtensor.python")) restart({ isAsked: true });
    }),
    // The user may have been in a terminal, and installed what was missing.
    vscode.workspace.onDidSaveTextDocument(({ languageId }) => {
      if (!client && languageId === "python") restart({ isQuiet: true });
    }),
    { dispose: () => pythonExtension?.listener.dispose() },
  );
  restart();
}

function deactivate() {
  return turn.then(stop);
}

/** One at a time, so that two changes in a row leave one server. */
function restart(options = {}) {
  turn = turn
    .then(stop)
    .then(() => start(options))
    .catch((error) => {
      log.error(error);
      show("Error", "the server did not start", SHOW_LOG);
    });
  return turn;
}

async function stop() {
  const old = client;
  client = undefined;
  await old?.dispose().catch((error) => log.warn(String(error)));
}

async function start({ isAsked, isQuiet }) {
  const folders = (vscode.workspace.workspaceFolders ?? []).map(({ uri }) => uri.fsPath);
  const { isTrusted } = vscode.workspace;
  const setting = vscode.workspace.getConfiguration("dimtensor").get("python").trim();
  const selected = isTrusted && !setting ? await selectedPython() : undefined;
  const found = await choose(candidates({ setting, selected, folders, isTrusted }));
  const name = found.python && vscode.workspace.asRelativePath(found.python, false);
  if (found.state !== "ready" && !isTrusted) {
    const trust = { title: "Manage trust", command: "workbench.trust.manage" };
    return show("Warning", "trust the workspace, to use its Python", trust);
  }
  if (found.state !== "ready") {
    const said = advice(found, name);
    show("Warning", said.text, RESTART);
    if (isAsked || !(isQuiet || memory.get("isDismissed"))) void tell(said);
    return;
  }

  log.info(`Starting ${found.python} -m dimtensor lsp`);
  // With -P, a dimtensor.py or a numpy.py in the workspace is not imported.
  const args = ["-P", "-m", "dimtensor", "lsp"];
  const server = { command: found.python, args, options: { cwd: folders[0] } };
  client = new LanguageClient("dimtensor", "dimtensor", server, {
    documentSelector: DOCUMENTS,
    outputChannel: log,
  });
  const own = client;
  own.onDidChangeState(({ newState }) => {
    if (newState === State.Running) show("Information", name, SHOW_LOG);
    if (newState === State.Stopped && client === own) show("Error", "the server stopped", RESTART);
  });
  await own.start();
}

/** The choice of Microsoft's Python extension, if that is installed. */
async function selectedPython() {
  try {
    const api = await vscode.extensions.getExtension("ms-python.python")?.activate();
    if (!api?.environments) return undefined;
    pythonExtension ??= {
      listener: api.environments.onDidChangeActiveEnvironmentPath(() => restart()),
    };
    return api.environments.getActiveEnvironmentPath(vscode.workspace.workspaceFolders?.[0]).path;
  } catch (error) {
    log.warn(`The Python extension did not answer: ${error}`);
    return undefined;
  }
}

function show(severity, detail, command) {
  Object.assign(status, { severity: vscode.LanguageStatusSeverity[severity], detail, command });
}

async function tell({ text, command }) {
  const actions = {
    ...(command && { "Copy command": () => vscode.env.clipboard.writeText(command) }),
    "Choose Python": () =>
      vscode.commands.executeCommand("workbench.action.openSettings", "dimtensor.python"),
    "Don't show again": () => memory.update("isDismissed", true),
  };
  // A notification makes a link of `[text](target)`, which a folder's name could spell.
  const message = (command ? `${text}: ${command}` : `${text}.`).replaceAll("](", "] (");
  log.warn(message);
  await actions[await vscode.window.showWarningMessage(message, ...Object.keys(actions))]?.();
}

module.exports = { activate, deactivate };
