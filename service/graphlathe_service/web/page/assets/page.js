// Wires the page's parts together.

import { clearComplaints, complain, placeOf } from "./complaints.js";
import { byId, ignoreSecondClicksAfter } from "./dom.js";
import { showModels, showStages } from "./facts.js";
import { attach, restoreFiles, rowOf, filesOf, showFiles } from "./files.js";
import { chosen, followAdvice, form, refresh, rememberForm, restoreForm } from "./form.js";
import { closeJob, openFromAddress, send } from "./job.js";
import { showOffers } from "./offers.js";
import { showRecent, updateRecent } from "./recent.js";
import { isSignedIn } from "./session.js";
import { checkUnasked, contents, survey } from "./survey.js";

const RECENT_PERIOD = 3000;
let offered = null;

function update({ overrules } = {}) {
  followAdvice({ overrules });
  refresh();
  rememberForm();
}

/** An answer may come in while the user types, so the offers are made anew only for another model. */
function showSurvey() {
  const models = [contents.model.answer, contents.other.answer];
  if (!offered || models.some((model, index) => model !== offered[index])) {
    showOffers(...(offered = models));
    restoreForm();
  }
  showModels();
  for (const [which, { problem }] of Object.entries(contents)) {
    if (!problem || problem.kind === "unauthorized") continue;
    complain(placeOf(problem, which) ?? rowOf(filesOf(which)[0].file), problem.detail, { takesFocus: false });
  }
  update();
}

function showAttached() {
  clearComplaints(byId("drop"));
  showFiles(chosen("task"));
  survey();
  showSurvey();
}

function take(files, part) {
  try {
    if (files.length) attach([...files], chosen("task"), part);
  } catch (error) {
    complain(byId("drop"), error.message);
  }
}

function start() {
  showAttached();
  updateRecent();
  openFromAddress();
}

form.oninput = ({ target }) => {
  if (target.type === "file" || byId("attached").contains(target)) return;
  clearComplaints(target.closest(".field") ?? byId("questions"));
  update({ overrules: target.name === "aim" });
  if (target.name === "task") showAttached();
};
form.onsubmit = (event) => {
  event.preventDefault();
  send();
};
for (const picker of form.querySelectorAll("[type=file]")) {
  picker.onchange = () => {
    take(picker.files, picker.dataset.part);
    picker.value = ""; // or the same file could not be chosen again
  };
}
document.ondragover = document.ondragleave = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  byId("drop").classList.toggle("over", event.type === "dragover");
};
document.ondrop = (event) => {
  document.ondragleave(event);
  if (!isSignedIn() || !event.dataTransfer.files.length) return;
  take(event.dataTransfer.files);
  byId("drop").scrollIntoView({ block: "nearest" });
};
document.addEventListener("attached", showAttached);
document.addEventListener("surveying", showStages);
document.addEventListener("surveyed", () => {
  checkUnasked();
  showSurvey();
});
document.addEventListener("signedin", start);
document.addEventListener("signedout", closeJob);
window.onhashchange = () => isSignedIn() && openFromAddress();
window.onstorage = showRecent;
ignoreSecondClicksAfter(byId("run"), byId("cancel"));
setInterval(() => isSignedIn() && updateRecent(), RECENT_PERIOD);

history.scrollRestoration = "manual";
restoreForm();
const lost = await restoreFiles();
if (isSignedIn()) start();
if (lost.length) complain(byId("drop"), `The browser could not keep ${lost.join(", ")}. Choose again; your options are still there.`, { takesFocus: false });
