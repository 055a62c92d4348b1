// The attached files. Each is sent as one part of the request, which its name suggests and the user can change.

import { button, byId, element, fill } from "./dom.js";
import { keepFiles, keptFiles } from "./storage.js";
import { moment, size } from "./words.js";

const REWRITING = ["optimize", "split", "join"];
const RUNNING = [...REWRITING, "check", "compare"];
const PARTS = {
  model: { title: "Model", isSingle: true, data: "data" },
  data: { title: "External data" },
  other: { title: "Second model", isSingle: true, data: "other_data", tasks: ["compare", "join"] },
  other_data: { title: "Second's data", tasks: ["compare", "join"] },
  samples: { title: "Sample", tasks: RUNNING },
  tokenizer: { title: "Tokenizer", isSingle: true, tasks: RUNNING },
  preprocessor_config: { title: "Preprocessor", isSingle: true, tasks: RUNNING },
  rules: { title: "Rules", tasks: REWRITING },
};
const BY_NAME = [
  [/\.(onnx|onnxte?xt)(\.gz)?$/i, "model"],
  [/\.(np[yz]|png|jpe?g)$/i, "samples"],
  [/tokenizer.*\.json$/i, "tokenizer"],
  [/preprocessor.*\.json$/i, "preprocessor_config"],
  [/\.rules$/i, "rules"],
  [/[._]data$/i, "data"],
];
const ARCHIVE = /\.(zip|tar|t?gz|xz|bz2)$/i;

let attached = [];

const has = (part) => attached.some((entry) => entry.part === part);
const isUsed = (part, task) => PARTS[part].tasks?.includes(task) ?? true;

export const filesFor = (task) => attached.filter(({ part }) => isUsed(part, task));

export const filesOf = (...parts) => attached.filter(({ part }) => parts.includes(part));

/** A model with its external data, as the parts of a request about it alone. */
export const modelFiles = (which) =>
  filesOf(which, PARTS[which].data).map(({ part, file }) => ({ part: part === which ? "model" : "data", file }));

export const missingModel = (task) => ["model", "other"].find((part) => isUsed(part, task) && !has(part));

export const rowOf = (file) => byId("attached").children[attached.findIndex((entry) => entry.file === file)];

const namedPart = (file) => BY_NAME.find(([pattern]) => pattern.test(file.name))?.[1];

/** Gives each of some files that came together its part. */
function sortOut(files, task) {
  const mayBeModel = (file) => ARCHIVE.test(file.name) || /\.json$/i.test(file.name) || (files.length === 1 && !has("model"));
  const named = files.filter((file) => namedPart(file) === "model");
  const models = named.length ? named : files.filter((file) => !namedPart(file) && mayBeModel(file));
  if (models.length > 2) throw new Error("A task takes at most two models. For a folder of them, use the command line.");
  const isAgain = (part) => filesOf(part)[0]?.file.name === models[0]?.name;
  const isSecond = models.length === 1 && isUsed("other", task) && has("model") && !(has("other") && isAgain("model") && !isAgain("other"));
  const parts = new Map(models.map((file, index) => [file, index || isSecond ? "other" : "model"]));
  const second = [...parts.keys()].find((file) => parts.get(file) === "other") ?? filesOf("other")[0]?.file;
  return files.map((file) => {
    const part = parts.get(file) ?? namedPart(file) ?? (ARCHIVE.test(file.name) || /\.txt$/i.test(file.name) ? "samples" : "data");
    const isSeconds = part === "data" && (isSecond || (second && file.name.startsWith(second.name)));
    return { file, part: isSeconds ? "other_data" : part };
  });
}

/** A new model takes the place of the old one and of its data, which would fit by name and hold other weights. */
export function attach(files, task, part) {
  const added = part ? files.map((file) => ({ file, part })) : sortOut(files, task);
  const displaces = (fresh, old) =>
    fresh.part === old.part
      ? PARTS[fresh.part].isSingle || fresh.file.name === old.file.name
      : old.part === PARTS[fresh.part].data && has(fresh.part);
  change([...attached.filter((old) => !added.some((fresh) => displaces(fresh, old))), ...added]);
}

/** Where only one file fits, the two change places. */
function reassign(entry, part) {
  const partOf = (each) => (each === entry ? part : each.part === part && PARTS[part].isSingle ? entry.part : each.part);
  change(attached.map((each) => ({ ...each, part: partOf(each) })));
  rowOf(entry.file).querySelector("select").focus();
}

function remove(entry) {
  change(attached.filter((each) => each !== entry));
  byId("files").focus();
}

function change(files) {
  attached = files;
  keepFiles(attached);
  document.dispatchEvent(new Event("attached"));
}

/** Gives the names of the files that the browser could not keep. */
export async function restoreFiles() {
  const { files, lost } = await keptFiles();
  if (!attached.length) attached = files.map((entry) => ({ ...entry, isCopy: true }));
  return lost;
}

export function showFiles(task) {
  const row = (entry) => {
    const { file, part, isCopy } = entry;
    const notes = [size(file.size), isCopy && `as saved at ${moment(file.lastModified)}`, !isUsed(part, task) && "not used in this task"];
    const choices = Object.entries(PARTS).map(([value, { title }]) => element("option", { value, selected: value === part }, title));
    const onchange = (event) => reassign(entry, event.target.value);
    return element(
      "li",
      {},
      element("span", {}, file.name, " ", element("small", {}, notes.filter(Boolean).join(", "))),
      element("select", { ariaLabel: `What ${file.name} is`, onchange }, choices),
      Object.assign(button("Remove", () => remove(entry), "link"), { ariaLabel: `Remove ${file.name}` }),
    );
  };
  fill(byId("attached"), attached.map(row));
}
