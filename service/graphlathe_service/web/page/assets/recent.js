// The jobs that this browser has seen lately, in any of its tabs.

import { byId, element, fill } from "./dom.js";
import { ask, hasEnded, serverTime } from "./server.js";
import { inBrowser } from "./storage.js";
import { jobTitle, moment, runtimeTitle } from "./words.js";

const MOST_JOBS = 10;
const STATES = { queued: "waiting", running: "running", succeeded: "done", failed: "failed", cancelled: "cancelled" };
let shown = "";

const recent = () => inBrowser.get("jobs") ?? [];

function keep(jobs) {
  inBrowser.set("jobs", jobs.slice(0, MOST_JOBS));
  showRecent();
}

export function noteJob({ id, state, expires, options, ...job }) {
  const choices = [typeof options.target === "string" && runtimeTitle(options.target), options.precision].filter(Boolean);
  const entry = { id, state, expires, title: jobTitle(job) + (choices.length ? ` (${choices.join(", ")})` : "") };
  const jobs = recent();
  keep(jobs.some((each) => each.id === id) ? jobs.map((each) => (each.id === id ? entry : each)) : [entry, ...jobs]);
}

export const noteGone = (id) => keep(recent().map((each) => (each.id === id ? { ...each, state: "gone" } : each)));

export function showRecent() {
  const lines = recent().map(({ id, title, state, expires }) => {
    if (state === "gone" || (expires && new Date(expires) < serverTime())) return { title, note: "expired" };
    return { id, title, note: STATES[state] + (expires ? `, expires at ${moment(expires)}` : "") };
  });
  if (shown === (shown = JSON.stringify(lines))) return; // a link may have the focus
  const item = ({ id, title, note }) => element("li", {}, id ? element("a", { href: `#job=${id}` }, title) : title, " ", element("small", {}, note));
  fill(byId("recent").querySelector("ul"), lines.map(item));
  byId("recent").hidden = !lines.length;
}

/** Asks after the jobs that were under way when they were last seen. */
export async function updateRecent() {
  showRecent();
  for (const { id } of recent().filter((each) => !hasEnded(each) && !location.hash.includes(each.id))) {
    await ask(`/jobs/${id}`).then(noteJob, (problem) => problem.kind === "not-found" && noteGone(id));
  }
}
