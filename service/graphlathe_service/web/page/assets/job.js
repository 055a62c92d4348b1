// The job in view: sending it, following it and cancelling it. Its id is kept in the address.

import { clearComplaints, complain, hasObjection, placeOf } from "./complaints.js";
import { byId, fill } from "./dom.js";
import { request } from "./form.js";
import { hideGraphs, showGraphs } from "./graphs.js";
import { ofProblem, optionsLine, outcomeOf } from "./outcome.js";
import { noteGone, noteJob } from "./recent.js";
import { ask, discard, follow, Problem, serverTime, submit } from "./server.js";
import { checkUnasked, contents, giveWay } from "./survey.js";
import { duration, jobTitle, percent, stageOf } from "./words.js";

const LONGEST_TIMEOUT = 2 ** 31 - 1;
const SECONDS_BEFORE_GIVING_WAY = 0.5;
const CANCELLED = { kind: "cancelled" };

let current = new AbortController();
let cancel = null;
let isUploading = false;

const idInAddress = () => /^#job=([0-9a-f]{32})$/.exec(location.hash)?.[1];

function say(status, tone = "") {
  if (byId("status").textContent !== status) byId("status").textContent = status; // or a screen reader repeats it
  byId("status").className = tone;
  document.title = status ? `${status} – Graphlathe` : "Graphlathe";
}

function showProgress(stage, seconds, share) {
  const bar = byId("working").querySelector("progress");
  say(stage);
  byId("elapsed").textContent = [share && percent(share), seconds != null && duration(seconds)].filter(Boolean).join(", ");
  byId("working").hidden = false;
  if (share) bar.value = share;
  else bar.removeAttribute("value");
}

function showEnd([verdict, tone, details], seconds) {
  if (byId("working").contains(document.activeElement)) byId("job-title").focus({ preventScroll: true });
  say(verdict, tone);
  byId("elapsed").textContent = seconds >= 1 ? `Took ${duration(seconds)}.` : "";
  byId("working").hidden = true;
  fill(byId("outcome"), details);
}

/** Lets go of the job in view, which goes on at the server. */
export function closeJob() {
  current.abort();
  current = new AbortController();
  hideGraphs();
  say("");
  fill(byId("outcome"));
  byId("job").hidden = true;
  return current.signal;
}

function open(title) {
  byId("job-title").textContent = title;
  byId("job").hidden = false;
  byId("job-title").focus({ preventScroll: true });
  byId("job").scrollIntoView();
}

function showGone(id) {
  noteGone(id);
  hideGraphs();
  showEnd(ofProblem({ kind: "not-found" }));
}

/** Gives the job once it has ended. */
async function watch(id, signal) {
  const showHeading = (job) => {
    byId("job-title").textContent = jobTitle(job);
    noteJob(job);
  };
  const stop = () => discard(id).catch(() => (cancel ??= stop));
  cancel = stop;
  const job = await follow(id, signal, (news) => {
    showProgress(news ? stageOf(news) : "The server does not answer. Trying again", news?.seconds);
    if (!news) return;
    showHeading(news);
    if (!byId("outcome").firstChild) fill(byId("outcome"), optionsLine(news));
    if (news.state === "queued" && news.seconds > SECONDS_BEFORE_GIVING_WAY) giveWay();
  });
  showHeading(job);
  showEnd(outcomeOf(job), job.seconds);
  const isStillThere = () =>
    ask(`/jobs/${id}`, { method: "HEAD", signal }).then(
      () => true,
      (problem) => void (signal.aborted || problem.kind === "unreachable" || showFailure(problem, id)),
    );
  byId("outcome").querySelector("[download]")?.addEventListener("click", isStillThere);
  showGraphs(job, isStillThere);
  const expiry = setTimeout(() => showGone(id), Math.min(new Date(job.expires) - serverTime(), LONGEST_TIMEOUT));
  signal.addEventListener("abort", () => clearTimeout(expiry));
  checkUnasked();
  return job;
}

function showFailure(problem, id) {
  if (!(problem instanceof Problem)) throw problem;
  if (problem.kind === "not-found" && id) showGone(id);
  else if (problem.kind !== "unauthorized") showEnd(ofProblem(problem));
}

export async function openFromAddress() {
  const [id, signal] = [idInAddress(), closeJob()];
  if (!id) return;
  open("Job");
  showProgress("Looking for the job");
  await watch(id, signal).catch((problem) => signal.aborted || showFailure(problem, id));
}

async function upload(signal) {
  const start = performance.now();
  let [stage, share] = ["Reading the model", 0];
  const tick = () => showProgress(stage, (performance.now() - start) / 1000, share);
  const ticking = setInterval(tick, 250);
  const stop = () => {
    clearInterval(ticking);
    isUploading = false;
  };
  signal.addEventListener("abort", stop);
  isUploading = true;
  tick();
  try {
    await contents.model.settled; // the options that are advised depend on it
    stage = "Uploading";
    const asked = request();
    if (asked.task === "inspect") asked.options.push(["graphs", true]);
    return await submit(asked, signal, (sent) => (share = sent));
  } finally {
    if (!signal.aborted) stop();
  }
}

export async function send() {
  const asked = request();
  const signal = closeJob();
  if (idInAddress()) history.pushState(null, "", location.pathname); // Back still leads to the old result
  clearComplaints();
  if (hasObjection(asked)) return;
  const nameOf = (wanted) => asked.files.find(({ part }) => part === wanted)?.file.name;
  open(jobTitle({ command: asked.task, source: nameOf("model"), other: nameOf("other") }));
  cancel = () => {
    current.abort();
    showEnd(ofProblem(CANCELLED));
  };
  let id;
  try {
    const accepted = await upload(signal);
    noteJob(accepted);
    history.pushState(null, "", `#job=${(id = accepted.id)}`);
    const { error } = await watch(id, signal);
    const place = error && placeOf(new Problem(error));
    if (place) complain(place, error.detail);
  } catch (problem) {
    if (signal.aborted) return;
    const place = placeOf(problem);
    if (!place) return showFailure(problem, id);
    closeJob();
    complain(place, problem.detail);
  }
}

// A second DELETE would remove the cancelled job's record, so each job is cancelled once.
byId("cancel").onclick = () => {
  const action = cancel;
  cancel = null;
  action?.();
};
window.addEventListener("beforeunload", (event) => isUploading && event.preventDefault());
