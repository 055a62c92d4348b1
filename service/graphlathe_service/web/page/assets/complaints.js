// Putting an error beside the field or the file that caused it.

import { button, byId, element } from "./dom.js";
import { filesFor, filesOf, missingModel, rowOf } from "./files.js";
import { chosen, filledFields, form, isAdvised } from "./form.js";

export function clearComplaints(within = form) {
  for (const complaint of within.querySelectorAll(".complaint")) complaint.remove();
  for (const field of within.querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
}

/** `place` is a field, a file's row or the drop zone. */
export function complain(place, message, { takesFocus = true } = {}) {
  const box = place.closest(".field") ?? place;
  const complaint = element("p", { className: "complaint", role: "alert" }, message);
  clearComplaints(box);
  if (box === place) box.append(complaint);
  else {
    place.ariaInvalid = "true";
    box.insertBefore(complaint, box.querySelector("small"));
  }
  if (!takesFocus) return;
  for (let fold = place; (fold = fold.parentElement.closest("details")); ) fold.open = true;
  (box === place ? place.querySelector("input, select") : place).focus({ preventScroll: true });
  complaint.scrollIntoView({ block: "center" });
}

/** The server's messages name the option, the entry or the file at fault, so the first one named is taken. */
export function placeOf({ kind, detail, file, is_about_the_model: isAboutTheModel }, fallback = "model") {
  if (file) return rowOf(file);
  if (isAboutTheModel || !["invalid-option", "invalid-model"].includes(kind)) return null;
  const quoted = /'([^']+)'/.exec(detail);
  const fields = filledFields().filter(([field]) => field.type !== "radio" && !isAdvised(field));
  const mentions = [
    ...filesFor(chosen("task")).map((entry) => [rowOf(entry.file), detail.indexOf(entry.file.name)]),
    ...(kind === "invalid-option" ? fields : []).flatMap(([field, entries]) => {
      const isQuoted = quoted && entries.some((entry) => String(entry).split(/\s*[,:=]\s*/).concat(entry).includes(quoted[1]));
      const isNamed = detail.search(new RegExp(`\\b${field.dataset.option}\\b`));
      const isMeant = !field.dataset.prefix || detail.includes(field.dataset.prefix.slice(0, -1));
      return [[field, isQuoted ? quoted.index : -1], [field, isMeant ? isNamed : -1]];
    }),
  ];
  const [first] = mentions.filter(([, index]) => index >= 0).sort((a, b) => a[1] - b[1]);
  const askedFor = [...byId("offers").querySelectorAll("[data-option]")].find((field) => detail.includes(`give ${field.dataset.option}`));
  if (askedFor?.checkVisibility()) return askedFor;
  return first?.[0] ?? (kind === "invalid-model" ? rowOf(filesOf(fallback)[0]?.file) : null);
}

function questionBudget(field) {
  const spell = (text) => () => {
    field.value = text;
    field.dispatchEvent(new Event("input", { bubbles: true }));
    field.focus();
  };
  const [meant, literal] = [`${field.value.trim()}%`, `${Number((100 * field.value).toPrecision(12))}%`];
  complain(field, [`${field.value} allows an error of ${literal}. Did you mean ${meant}? `, button(`Use ${meant}`, spell(meant)), button(`Use ${literal}`, spell(literal))]);
}

/** Complains of what is wrong before anything is sent, and says whether there was such a thing. */
export function hasObjection({ task, options }) {
  const isAbsolute = options.some(([name, value]) => name === "metric" && value.includes(":absolute"));
  const [budget] = filledFields().find(([field]) => field.dataset.option === "max_error" && field.value >= 1 && !isAbsolute) ?? [];
  if (missingModel(task)) complain(byId("drop"), missingModel(task) === "model" ? "Choose a model first." : "This task takes a second model. Choose it here.");
  else if (task === "split" && !options.some(([name]) => name === "parts")) complain(byId("optimize-parts"), "Name the values at which the first part ends.");
  else if (budget) questionBudget(budget);
  else return false;
  return true;
}
