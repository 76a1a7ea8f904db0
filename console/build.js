// Writes the files that `nodemend api` serves. They are committed, so that installing needs no Node.js.
import { copyFile, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const out = process.argv[2] ?? "../workers/api/static";

await rm(out, { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: { console: "src/main.tsx" },
  outdir: `${out}/assets`,
  bundle: true,
  splitting: true,
  format: "esm",
  minify: true,
  lineLimit: 500,
  legalComments: "none",
  target: ["chrome123", "firefox128", "safari17.5"],
  loader: { ".svg": "dataurl" },
  metafile: true,
});
await copyFile("index.html", `${out}/index.html`);
await copyFile("logo.svg", `${out}/assets/logo.svg`);

const folders = Object.keys(metafile.inputs).flatMap(
  (file) => file.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const licences = [];
for (const folder of [...new Set(folders)].sort()) {
  const file = (await readdir(folder)).find((name) => name.startsWith("LICENSE"));
  licences.push(`${folder.replace("node_modules/", "")}\n\n${await readFile(`${folder}/${file}`, "utf8")}`);
}
await writeFile(`${out}/assets/licences.txt`, licences.join("\n\n"));
