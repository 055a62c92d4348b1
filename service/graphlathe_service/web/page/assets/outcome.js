// What a job that has ended comes to: a verdict in words with its tone, and the details.

import { button, byId, cards, element, folded, list, table } from "./dom.js";
import { obstacleLine, obstacleList, overview, standing } from "./facts.js";
import { filesOf } from "./files.js";
import { choose, form } from "./form.js";
import { root } from "./server.js";
import { capitalized, count, moment, percent, runtimeTitle, several, size, typeOf } from "./words.js";

const NEXT_STEPS = {
  "too-large": "Whoever runs this server can raise the limit. The command line has none.",
  "time-limit": "Try again with fewer samples or smaller shapes, or use the command line, which has no limit.",
  "memory-limit": "Try again with smaller shapes, or use the command line, which has no limit.",
  "worker-crashed": "Check whether the model runs in onnxruntime at all, with the task Check.",
  "queue-full": "Try again in a moment.",
  "invalid-model": "Choose another file, and try again.",
  "invalid-option": "Change the choices above, and try again.",
  "validation-failed": "No model is handed out that could be wrong. The report has the details.",
  "internal-error": "Please report this, with the server's log.",
};

function retry(...choices) {
  choices.forEach(choose);
  form.requestSubmit();
}

function search(text) {
  byId("inspect-search").value = text;
  retry("task-inspect");
}

const hasSource = (job) => filesOf("model")[0]?.file.name === job.source;
const reportLink = (job) => element("a", { className: "button", href: `${root}/jobs/${job.id}` }, "Open the report");

function verdictOf({ command }, { validation, runtime, speed, precision, unchanged, source, other }) {
  const pair = `${source ?? "The first model"} and ${other ?? "the second"}`;
  if (command === "compare" && validation.status === "passed") return [`${pair} agree.`, "passed"];
  if (command === "compare") return validation.status === "failed" ? [`${pair} differ.`, "failed"] : [`${pair} could not be run.`, "warned"];
  const title = runtime?.target === "web" ? "onnxruntime-web" : runtimeTitle(runtime?.target); // no browser is started
  const there = { passed: ` It ran in ${title}.`, listed: ` Its ops fit ${title}, but it was not run there.` }[runtime?.status] ?? "";
  if (unchanged) return [`Nothing changed. There was nothing to simplify, so keep your original.${there}`, "warned"];
  if (validation.status !== "passed") return [`Done, but its answers were not checked.${there}`, "warned"];
  if (speed?.verdict === "slower") return [`It is checked, but slower than the original on this server.${there}`, "warned"];
  return [`Checked: ${precision?.error ? "its answers are within the error budget" : "it gives the same answers"}.${there}`, "passed"];
}

function ofReport(job, report) {
  const { before, after, validation, speed, precision, runtime, hints, parts } = report;
  const first = validation.first_difference;
  const [worst] = validation.errors.filter((each) => each.error).sort((a, b) => b.error - a.error);
  const figures = cards([
    ["Ops", `${count(before.ops)} → ${count(after.ops)}`],
    ["Size", `${size(before.bytes)} → ${size(after.bytes)}`],
    speed && ["Speed", speed.verdict === "tie" ? "a tie" : `${speed.speedup.toFixed(2)}×, ${speed.verdict}`],
    worst && [`Error (${worst.metric})`, worst.metric === "relative" ? percent(worst.error) : worst.error.toPrecision(2)],
  ]);
  const link = job.download && element("a", { className: `button ${report.unchanged ? "" : "primary"}`, href: job.download.url, download: "" }, `Download ${job.download.name}`);
  return [
    element("p", {}, link, reportLink(job)),
    report.files.length > 1 && element("p", { className: "quiet" }, "Unpack the zip into a folder of its own, and keep the names of its files."),
    figures,
    parts.length > 0 && table(["Part", "Ops", "Puts out"], parts.map((part) => [part.file, count(part.ops), part.outputs.join(", ")])),
    list([
      !job.error && validation.reason,
      first && `The models first part at ${first.value}, from ${first.node}.`,
      worst?.summary,
      precision && `${several(precision.converted, "node")} converted, ${count(precision.kept.length)} kept.`,
      speed?.warning,
      runtime?.note && `On the server, ${runtime.note}.`,
      ...(runtime?.obstacles.slice(0, 5).map(obstacleLine) ?? []),
      ...hints.map((hint) => `Hint: ${hint}`),
    ]),
    validation.assumptions.length > 0 && folded("What the check assumed", list(validation.assumptions)),
  ];
}

function ofSearch(job, { values, matches, nearest }) {
  const rows = values.map((value) => [value.name, value.op ?? "input or weight", typeOf(value), value.place ?? "the main graph"]);
  const near = (name) => [hasSource(job) ? button(name, () => search(name), "link") : name, " "];
  return [
    matches > values.length && element("p", { className: "warned" }, `Only the first ${count(values.length)} are listed. Narrow the search, or raise the limit under More options.`),
    nearest.length > 0 && element("p", {}, "The nearest names: ", nearest.map(near)),
    rows.length > 0 && table(["Value", "Op", "Type", "In"], rows),
  ];
}

function ofInspection(job, model) {
  const text = job.options.search;
  const opsets = Object.entries(model.opsets).map(([domain, version]) => `${domain || "ai.onnx"} ${version}`);
  const ops = table(["Op", "Count"], Object.entries(model.op_types).map(([op, number]) => [op, count(number)]));
  if (text) return [`${model.matches ? several(model.matches, "value") : "No value"} found for “${text}”.`, "", ofSearch(job, model)];
  return [`It has ${several(model.parameters, "parameter")}, and the opsets ${opsets.join(", ")}.`, "", [overview(model), ops]];
}

function ofCheck(job, { targets }) {
  const row = (runtime) => {
    const mend = () => retry("task-optimize", `target-${runtime.target}`);
    return [
      runtimeTitle(runtime.target),
      [
        standing(runtime),
        obstacleList(runtime.obstacles),
        runtime.note && element("div", { className: "quiet" }, capitalized(runtime.note)),
        runtime.command && (hasSource(job) ? button(`Mend it for ${runtimeTitle(runtime.target)}`, mend) : element("pre", {}, runtime.command)),
      ],
    ];
  };
  const failed = targets.filter(({ status }) => status === "failed").length;
  const verdict = failed ? `It needs changes for ${count(failed)} of ${several(targets.length, "runtime")}.` : "Nothing was found in its way.";
  return [verdict, failed ? "warned" : "passed", table(["Runtime", "Today"], targets.map(row))];
}

/** `job` is absent if the request never became one, or if it is gone. */
export function ofProblem({ kind, title, detail, report, is_about_the_model: isAboutTheModel }, job) {
  if (kind === "not-found") return ["This job has expired, or was deleted.", "warned", element("p", {}, "Results are kept for a limited time. Send the model again from the form above.")];
  if (kind === "cancelled") return ["It was cancelled.", "warned", element("p", {}, "Your choices are still in the form above.")];
  const mayBeTooLossy = job?.options.precision && job.command === "optimize" && hasSource(job) && (isAboutTheModel || kind === "validation-failed");
  const details = [
    element("p", { className: "failed" }, capitalized(detail)),
    element("p", {}, NEXT_STEPS[kind] ?? "Try again in a moment, and tell whoever runs this server if it lasts."),
    mayBeTooLossy && button("Try again with the same answers", () => retry("task-optimize", "aim-same"), "primary"),
    report && ofReport(job, report),
  ];
  return [`${title ?? "The request did not get through"}.`, "failed", details];
}

function spelled(value) {
  if (typeof value !== "object") return String(value);
  const entries = Array.isArray(value) ? value.map(spelled) : Object.entries(value ?? {}).map(([key, each]) => `${key}:${spelled(each)}`);
  return entries.join(Object.values(value ?? {}).some((each) => typeof each === "object") ? "; " : ",");
}

export function optionsLine({ options }) {
  const given = Object.entries(options).filter(([name]) => name !== "name");
  const codes = given.map(([name, value]) => [element("code", {}, `${name}=${spelled(value)}`), " "]);
  return element("p", { className: "quiet" }, given.length ? ["Options: ", codes] : "All options are at their defaults.");
}

export function outcomeOf(job) {
  const problem = job.error && { kind: job.error.type.split(":").at(-1), ...job.error };
  const [verdict, tone, details] = problem ? ofProblem(problem, job)
    : job.inspection ? ofInspection(job, job.inspection)
    : job.check ? ofCheck(job, job.check)
    : [...verdictOf(job, job.report), ofReport(job, job.report)];
  return [verdict, tone, [details, optionsLine(job), element("p", { className: "quiet" }, `This result expires at ${moment(job.expires)}.`)]];
}
