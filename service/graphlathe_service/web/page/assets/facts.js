// Showing what is known of a model: its contents, and how it fares in each runtime.

import { button, byId, cards, element, fill, folded, list, table } from "./dom.js";
import { filesOf } from "./files.js";
import { contents, whereItRuns } from "./survey.js";
import { count, runtimeTitle, several, size, typeOf } from "./words.js";

const MOST_ROWS = 6;
const STANDINGS = {
  passed: ["runs as it is", "passed"],
  listed: ["ops fit, not run", ""],
  failed: ["needs changes", "warned"],
};

export function standing({ status }) {
  const [text, className] = STANDINGS[status];
  return element("span", { className }, text);
}

export const obstacleLine = ({ op, node, reason }) => [`${op} ${node}`.trim(), reason].filter(Boolean).join(": ");

function valueTable(heading, values) {
  const rows = values.map((value) => [value.name, typeOf(value) + (value.has_default ? ", optional" : "")]);
  const rest = rows.slice(MOST_ROWS);
  const headings = [heading, "Type"];
  return [table(headings, rows.slice(0, MOST_ROWS)), rest.length > 0 && folded(`${count(rest.length)} more`, table(headings, rest))];
}

export const overview = (model) => [
  cards([["Size", size(model.bytes)], ["Ops", `${count(model.ops)}${model.opsets[""] ? `, opset ${model.opsets[""]}` : ""}`]]),
  valueTable("Input", model.inputs),
  valueTable("Output", model.outputs),
];

function today() {
  const { answer, stage, problem } = whereItRuns;
  if (stage) return `${stage}… You need not wait for this.`;
  if (!answer) return [problem && `The check failed: ${problem.detail}. `, button("See where it runs", () => whereItRuns.ask(), "link")];
  const line = (status, lead) => {
    const titles = answer.targets.filter((each) => each.status === status).map((each) => runtimeTitle(each.target));
    return titles.length > 0 && element("div", {}, element("b", { className: STANDINGS[status][1] }, lead), " ", titles.join(", "));
  };
  return [line("passed", "Runs as it is:"), line("failed", "Needs changes:"), line("listed", "Its ops fit, but it was not run:")];
}

/** This much changes while a question is on its way. The rest is left alone, since it may have the focus. */
export function showStages() {
  for (const [which, { stage }] of Object.entries(contents)) byId(`stage-${which}`)?.replaceChildren(stage ? `${stage}…` : "");
  if (byId("today")) fill(byId("today"), today());
}

export function showModels() {
  const block = ([which, { answer, problem }]) =>
    !problem && filesOf(which).map(({ file }) => [
      element("h2", {}, file.name),
      answer ? overview(answer) : element("p", { id: `stage-${which}`, className: "quiet" }),
      answer && which === "model" && [element("h3", {}, "Where it runs today"), element("div", { id: "today", className: "quiet" })],
    ]);
  fill(byId("models"), Object.entries(contents).map(block));
  for (const radio of document.querySelectorAll("[name=target]:not([value=portable])")) {
    const runtime = runtimeOf(radio.value);
    fill(radio.parentElement.querySelector("small"), runtime && standing(runtime));
  }
  showStages();
}

const runtimeOf = (target) => whereItRuns.answer?.targets.find((each) => each.target === target);

export function showObstacles(target) {
  const [first, ...others] = runtimeOf(target)?.obstacles ?? [];
  const more = others.length ? `, and ${several(others.length, "more node")}` : "";
  byId("obstacles").textContent = first ? `In the way today: ${obstacleLine(first)}${more}. Graphlathe will try to mend that.` : "";
}

export const obstacleList = (obstacles) =>
  list([...obstacles.slice(0, MOST_ROWS).map(obstacleLine), obstacles.length > MOST_ROWS && `and ${count(obstacles.length - MOST_ROWS)} more`]);
