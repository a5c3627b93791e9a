// Bundles the extension, and gathers the licences of the packages that go into it.
const fs = require("node:fs");
const path = require("node:path");
const esbuild = require("esbuild");

const { metafile } = esbuild.buildSync({
  entryPoints: ["src/extension.js"],
  outfile: "dist/extension.js",
  bundle: true,
  minify: true,
  platform: "node",
  target: "node20",
  external: ["vscode"],
  metafile: true,
});

const inPackage = /^.*node_modules\/(@[^/]+\/)?[^/]+/;
const packages = Object.keys(metafile.inputs).flatMap((file) => file.match(inPackage)?.[0] ?? []);
const notices = [...new Set(packages)].sort().map((folder) => {
  const licence = fs.readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
  return `${path.basename(folder)}\n\n${fs.readFileSync(path.join(folder, licence), "utf8")}`;
});
fs.writeFileSync("dist/NOTICES.txt", notices.join("\n\n"));
