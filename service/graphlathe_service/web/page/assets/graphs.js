// A job's graphs, each in a frame of Netron's. viewer.js marks the nodes in there.

import { button, byId, element, fill } from "./dom.js";
import { placeIn, revealNode, takePlace } from "./place.js";
import { ask, root } from "./server.js";
import { capitalized, count, several } from "./words.js";

const MOST_OPS_UNASKED = 2000;
const viewer = byId("viewer");
let meanings = null;

/** For each kind of change and each rule, a button that steps through its nodes. */
async function listMarks(frame) {
  const groups = new Map();
  for (const node of frame.contentDocument.querySelectorAll("[data-change]")) {
    for (const rule of node.dataset.rules.split(", ")) {
      const key = `${node.dataset.change} ${rule}`;
      if (!groups.has(key)) groups.set(key, { change: node.dataset.change, rule, nodes: [] });
      groups.get(key).nodes.push(node);
    }
  }
  meanings ??= groups.size ? await ask("/passes").then((rules) => new Map(rules.map((rule) => [rule.name, rule.equation])), () => null) : null;
  const item = ({ change, rule, nodes }) => {
    let next = 0;
    const label = `${several(nodes.length, "node")} ${change}${rule && ` by ${rule}`}`;
    const step = () => revealNode(frame, nodes[next++ % nodes.length]);
    return element("li", { dataset: { change } }, button(label, step, "link"), element("small", {}, meanings?.get(rule)));
  };
  if (frame.matches(".shown") && frame.isConnected) fill(byId("marks"), [...groups.values()].sort((a, b) => b.nodes.length - a.nodes.length).map(item));
}

function titleOf(name, { command, source, other }) {
  if (name === "before, second") return other ?? "Second model";
  if (command === "compare") return name === "before" ? (source ?? "First model") : (other ?? "Second model");
  return command === "join" && name === "before" ? (source ?? "First model") : capitalized(name);
}

export function showGraphs(job, isStillThere) {
  const frames = new Map();
  let place = null;

  function arrive(frame) {
    if (place) takePlace(frame, place);
    place = null;
    listMarks(frame);
  }

  function frameFor(name) {
    const src = `${root}/assets/netron/index.html?${new URLSearchParams({ url: job.graphs[name], identifier: "model.onnx" })}`;
    const frame = element("iframe", { title: `The graph: ${titleOf(name, job)}`, src });
    frame.addEventListener("drawn", () => {
      frame.dataset.isDrawn = "yes";
      if (frame.matches(".shown")) arrive(frame);
    });
    frames.set(name, viewer.appendChild(frame));
    return frame;
  }

  async function show(name) {
    // Netron would show a raw error for a job that has expired since.
    if (!frames.has(name) && !(await isStillThere())) return;
    if (!sides.get(name).isConnected) return;
    const old = viewer.querySelector(".shown");
    if (old?.dataset.isDrawn) place = placeIn(old);
    old?.classList.remove("shown");
    viewer.querySelector("p")?.remove();
    fill(byId("marks"));
    for (const [each, side] of sides) side.ariaPressed = each === name;
    const frame = frames.get(name) ?? frameFor(name);
    frame.classList.add("shown");
    if (frame.dataset.isDrawn) arrive(frame);
  }

  const order = Object.keys(job.graphs).sort((a, b) => b.startsWith("before") - a.startsWith("before"));
  const sides = new Map(order.map((name) => [name, button(titleOf(name, job), () => show(name))]));
  if (!sides.size) return;
  const ops = (job.report?.after ?? job.inspection)?.ops;
  fill(byId("sides"), [...sides.values()]);
  byId("graphs").hidden = false;
  if (ops > MOST_OPS_UNASKED) fill(viewer, element("p", {}, `Drawing ${count(ops)} ops takes a while. Choose a graph above to start.`));
  else show(order.find((name) => !name.startsWith("before")) ?? order[0]);
}

export function hideGraphs() {
  for (const id of ["sides", "viewer", "marks"]) fill(byId(id)); // Netron cannot lay a graph out in a hidden frame
  byId("graphs").hidden = true;
}
