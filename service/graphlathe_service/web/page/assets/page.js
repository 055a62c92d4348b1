// The page's life: signing in, sending a job, following it and cancelling it. The job's id is kept in the address.

import { hideOutcome, showOutcome } from "./outcome.js";
import { asCommand, asCurl, command, files, options, sortFiles } from "./request.js";

const byId = (id) => document.getElementById(id);
const { root, hasToken } = document.documentElement.dataset;
const form = byId("request");
const HEADERS = { Accept: "application/json", "X-Graphlathe-Page": "1" };
let cancel = () => {};
let followed = null;

function showState(status, { isBusy = false, share = null, error = "" } = {}) {
  byId("status").textContent = status;
  byId("error").textContent = error;
  byId("working").hidden = !isBusy;
  byId("run").disabled = isBusy;
  const bar = document.querySelector("progress");
  if (share === null) bar.removeAttribute("value");
  else bar.value = share;
}

function showProblem(problem) {
  if (problem.status === 401) askForToken(true);
  showState("", { error: problem.status === 401 ? "The token is wrong or missing." : `${problem.title}: ${problem.detail}` });
}

function askForToken(isNeeded) {
  byId("login").hidden = !isNeeded;
  form.hidden = isNeeded;
}

function refresh() {
  const task = command(form);
  for (const part of form.querySelectorAll("[data-commands]")) part.hidden = !part.dataset.commands.includes(task);
  byId("run").textContent = task[0].toUpperCase() + task.slice(1);
  byId("curl").textContent = asCurl(form, location.origin + root, hasToken);
  byId("command-line").textContent = asCommand(form);
}

/** With XMLHttpRequest, since fetch tells nothing of an upload's progress. */
function send() {
  const body = new FormData();
  for (const [part, file] of files(form)) body.append(part, file);
  const missing = ["model", ...(command(form) === "compare" ? ["other"] : [])].find((part) => !body.has(part));
  if (missing) {
    byId(missing).focus();
    return showState("", { error: missing === "model" ? "Choose a model first." : "Choose a second model." });
  }
  const request = new XMLHttpRequest();
  request.open("POST", `${root}/${command(form)}?${new URLSearchParams([...options(form), ["graphs", true]])}`);
  for (const header of Object.entries({ ...HEADERS, Prefer: "respond-async" })) request.setRequestHeader(...header);
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => showState("Uploading", { isBusy: true, share: loaded / total });
  request.onabort = () => showState("The upload was cancelled.");
  request.onerror = () => showState("", { error: "The upload broke off. The server may be down, or the file too large." });
  request.onload = () => {
    if (request.status === 202) location.hash = `job=${request.response.id}`;
    else showProblem(request.response ?? { title: `HTTP ${request.status}`, detail: "A proxy refused the request." });
  };
  cancel = () => request.abort();
  followed = null;
  hideOutcome();
  showState("Uploading", { isBusy: true });
  request.send(body);
}

async function follow() {
  const id = (followed = /^#job=([0-9a-f]{32})$/.exec(location.hash)?.[1]);
  const url = `${root}/jobs/${id}`;
  hideOutcome();
  showState("");
  cancel = () => fetch(url, { method: "DELETE", headers: HEADERS });
  for (let pause = 100; id && followed === id && !form.hidden; pause = Math.min(1.3 * pause, 1000)) {
    const reply = await fetch(url, { headers: HEADERS, cache: "no-store" }).catch(() => null);
    const job = reply && reply.status < 500 ? await reply.json() : null;
    if (followed !== id) return;
    if (job && !reply.ok) return showProblem(job);
    if (job && !["queued", "running"].includes(job.state)) {
      if (job.state === "failed") showProblem(job.error);
      else showState(job.state === "cancelled" ? "The job was cancelled." : "Done.");
      return showOutcome(job, root);
    }
    const stage = job?.progress ? `: ${job.progress}` : "";
    showState(job ? `The job is ${job.state}${stage}` : "The server does not answer. Trying again.", { isBusy: true });
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

byId("login").onsubmit = async (event) => {
  event.preventDefault();
  const bytes = String.fromCharCode(...new TextEncoder().encode(byId("token").value.trim()));
  const reply = await fetch(`${root}/session`, { method: "POST", headers: { ...HEADERS, Authorization: `Bearer ${bytes}` } });
  byId("token").value = "";
  if (!reply.ok) return showProblem({ status: 401 });
  askForToken(false);
  byId("model").focus();
  follow();
};
form.onsubmit = (event) => {
  event.preventDefault();
  send();
};
form.oninput = form.onchange = refresh;
byId("cancel").onclick = () => cancel();
document.ondragover = document.ondragleave = (event) => {
  event.preventDefault();
  byId("drop").classList.toggle("over", event.type === "dragover");
};
document.ondrop = (event) => {
  document.ondragleave(event);
  try {
    sortFiles(form, [...event.dataTransfer.files]);
    byId("error").textContent = "";
  } catch (error) {
    byId("error").textContent = error.message;
  }
  refresh();
};
window.onhashchange = follow;
refresh();
follow();
