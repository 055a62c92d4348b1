// A request as a command and as a curl line.

import { hasToken, root } from "./server.js";

const LARGEST_SINGLE_FILE = 2 ** 31;
const FLAGGED_PARTS = ["samples", "tokenizer", "preprocessor_config", "rules"];

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const asPath = (name) => name.replace(/^-/, "./-");

function savedAs({ task, files, options }) {
  const { name, external_data: external } = Object.fromEntries(options);
  if (task === "split") return ["application/zip", "parts.zip"];
  if (!name) return [];
  const isSeveral = external === "always" || files.reduce((sum, { file }) => sum + file.size, 0) > LARGEST_SINGLE_FILE;
  return isSeveral ? ["application/zip", `${name}.zip`] : ["application/octet-stream", name];
}

export function asCurl(request) {
  const [type, target] = savedAs(request);
  const query = String(new URLSearchParams(request.options));
  const spelled = (name) => (/[,;"]/.test(name) ? `"${name.replaceAll('"', '\\"')}"` : name);
  const words = [
    ...request.files.flatMap(({ part, file }) => ["-F", `${part}=@${spelled(file.name)}`]),
    ...(type ? ["-H", `Accept: ${type}`, "-o", asPath(target)] : []),
    `${location.origin}${root}/${request.task}${query && "?"}${query}`,
  ];
  const token = hasToken ? ['-H "Authorization: Bearer $GRAPHLATHE_TOKEN"'] : [];
  return ["curl --fail-with-body", ...token, ...words.map(quoted)].join(" ");
}

export function asCommand({ task, files, options }) {
  const paths = (wanted) => files.filter(({ part }) => part === wanted).map(({ file }) => asPath(file.name));
  const flag = ([name, value]) => {
    const spelled = name.replaceAll("_", "-");
    return typeof value === "boolean" ? `--${value ? "" : "no-"}${spelled}` : `--${spelled}=${value}`;
  };
  const isTarget = ([name]) => name === "name" && task !== "split";
  const target = task === "split" ? ["parts"] : options.filter(isTarget).map(([, name]) => asPath(name));
  const flags = [...options.filter((option) => !isTarget(option)), ...FLAGGED_PARTS.flatMap((part) => paths(part).map((path) => [part, path]))];
  return ["graphlathe", task, ...paths("model"), ...paths("other"), ...target, ...flags.map(flag)].map(quoted).join(" ");
}
