// The form: which fields it shows, what it remembers, and the request that it stands for.

import { advise } from "./advice.js";
import { asCommand, asCurl } from "./commands.js";
import { byId } from "./dom.js";
import { showObstacles } from "./facts.js";
import { filesFor, filesOf } from "./files.js";
import { inTab } from "./storage.js";
import { contents } from "./survey.js";
import { capitalized } from "./words.js";

export const form = byId("request");
const budget = byId("optimize-max_error").closest(".field");
const budgetsHome = budget.parentElement;
const EXTENSIONS = { flat: "json", text: "onnxtxt" };

export const chosen = (question) => form.elements.namedItem(question).value;

const property = (field) => (["checkbox", "radio"].includes(field.type) ? "checked" : "value");
const memorable = () => form.querySelectorAll(":is(input, select, textarea)[id]:not([type=file])");

export function restoreForm() {
  const saved = inTab.get("form") ?? {};
  for (const field of memorable()) if (field.id in saved) field[property(field)] = saved[field.id];
}

export function rememberForm() {
  const now = [...memorable()].map((field) => [field.id, field[property(field)]]);
  inTab.set("form", { ...inTab.get("form"), ...Object.fromEntries(now) });
}

let advised = inTab.get("advised") ?? {};

/** The advice goes into the options' own fields. What the user has set there stays, unless `overrules`. */
export function followAdvice({ overrules = false } = {}) {
  if (filesOf("model").length && contents.model.stage) return;
  const samples = filesOf("samples");
  const hasSamples = samples.length > 1 || samples.some(({ file }) => !/\.(np[yz]|png|jpe?g)$/i.test(file.name));
  const [options, words] = advise({ target: chosen("target"), aim: chosen("aim"), model: contents.model.answer, hasSamples });
  for (const name of Object.keys({ ...advised, ...options, precision: true })) {
    const field = byId(`optimize-${name}`);
    const blank = field.type === "checkbox" ? field.defaultChecked : "";
    if (overrules || field[property(field)] === (advised[name] ?? blank)) field[property(field)] = options[name] ?? blank;
  }
  inTab.set("advised", (advised = options));
  const isOverridden = byId("optimize-precision").value !== (options.precision ?? "");
  byId("advice").textContent = isOverridden ? "The precision under More options decides instead." : words;
}

export const isAdvised = (field) => field.id === `optimize-${field.dataset.option}` && field.dataset.option in advised;

/** The fields of this task's options, each with the entries that it adds. Defaults add none. */
export function filledFields() {
  const entriesOf = (field) => {
    if (field.type === "radio") return field.checked && !field.defaultChecked ? [field.value] : [];
    if (field.type === "checkbox") return field.checked === field.defaultChecked ? [] : [field.value === "on" ? field.checked : field.value];
    return field.value.split("\n").map((line) => line.trim()).filter(Boolean).map((line) => (field.dataset.prefix ?? "") + line);
  };
  const fields = [...form.querySelectorAll("[data-option]")].filter((field) => !field.closest("[data-tasks][hidden]"));
  return fields.map((field) => [field, entriesOf(field)]).filter(([, entries]) => entries.length);
}

/** A last group for the outputs that no part of a split would compute. */
function restOfSplit(options) {
  const named = options.filter(([name]) => name === "parts").flatMap(([, group]) => group.split(",").map((name) => name.trim()));
  const rest = contents.model.answer?.outputs.map(({ name }) => name).filter((name) => !named.includes(name)) ?? [];
  return byId("with-rest").checked && named.length && rest.length ? [["parts", rest.join(",")]] : [];
}

/** The name is an option, and not only the download's, since a model refers to its external data by that name. */
function nameAfterSource(task, given) {
  const stemOf = ({ file }) => file.name.replace(/(\.(onnx|onnxte?xt|json|zip|tar|t?gz|xz|bz2))+$/i, "").replace(/[\\/\p{C}]|[^\P{Z} ]/gu, "_");
  const letters = [...(filesOf("model", ...(task === "join" ? ["other"] : [])).map(stemOf).join("+") || "model")];
  while (new Blob(letters).size > 180) letters.pop();
  const marks = [given.target, given.precision].filter(Boolean).join(".") || "optimized";
  return `${letters.join("")}.${marks}.${EXTENSIONS[given.format] ?? "onnx"}`;
}

export function request() {
  const task = chosen("task");
  const options = filledFields().flatMap(([field, entries]) => {
    const also = /^(\w+)=(.*)/s.exec(field.selectedOptions?.[0].dataset.also ?? "");
    return [...entries.map((entry) => [field.dataset.option, entry]), ...(also ? [also.slice(1)] : [])];
  });
  const given = Object.fromEntries(options);
  if (task === "split") options.push(...restOfSplit(options));
  if (["optimize", "join"].includes(task) && !given.name) options.push(["name", nameAfterSource(task, given)]);
  return { task, files: filesFor(task), options };
}

export function refresh() {
  const task = chosen("task");
  for (const part of form.querySelectorAll("[data-tasks]")) part.hidden = !part.dataset.tasks.split(" ").includes(task);
  byId("questions").hidden = !filesOf("model").length;
  const place = ["", "fp32"].includes(byId("optimize-precision").value) && !byId("optimize-max_error").value ? budgetsHome : byId("budget");
  if (budget.parentElement !== place && !budget.contains(document.activeElement)) place.append(budget);
  showObstacles(chosen("target"));
  byId("run").textContent = capitalized(task);
  const asked = request();
  byId("command-line").textContent = asCommand(asked);
  byId("curl").textContent = asCurl(asked);
}

/** Makes a choice as the user would. */
export function choose(id) {
  byId(id).checked = true;
  byId(id).dispatchEvent(new Event("input", { bubbles: true }));
}
