// Showing what a job has made. Names come from the model, so all text goes in as text and never as HTML.

const section = document.getElementById("outcome");
const part = (selector) => section.querySelector(selector);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const count = (number) => number.toLocaleString("en");

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB"][power]}`;
}

function ofReport({ before, after, validation, speed, precision, hints }) {
  const first = validation.first_difference;
  const cards = [
    ["Ops", `${count(before.ops)} → ${count(after.ops)}`],
    ["Size", `${size(before.bytes)} → ${size(after.bytes)}`],
    ["Validation", validation.status, validation.status],
    speed && ["Speed", speed.verdict === "tie" ? "a tie" : `${speed.speedup.toFixed(2)}×, ${speed.verdict}`],
    precision?.error != null && ["Error", `${(100 * precision.error).toPrecision(2)}%`],
  ];
  const notes = [
    validation.reason,
    first && `The models first part at ${first.value}, from ${first.node}.`,
    speed?.warning,
    ...validation.assumptions.map((note) => `Assumed: ${note}`),
    ...hints.map((hint) => `Hint: ${hint}`),
  ];
  return { cards, notes };
}

function ofInspection(model) {
  const described = (label) => (value) =>
    `${label} ${value.name}: ${value.dtype ?? "?"}${value.shape ? `[${value.shape.map((dim) => dim ?? "?").join(", ")}]` : ""}`;
  const opsets = Object.entries(model.opsets).map(([domain, version]) => `${domain || "ai.onnx"} ${version}`);
  return {
    cards: [["Ops", count(model.ops)], ["Size", size(model.bytes)], ["Parameters", count(model.parameters)], ["Opsets", opsets.join(", ")]],
    notes: [
      ...model.inputs.map(described("Input")),
      ...model.outputs.map(described("Output")),
      ...model.values.map(described("Found")),
      Object.entries(model.op_types).map(([op, number]) => `${count(number)} ${op}`).join(", "),
    ],
  };
}

function showGraphs(graphs, root) {
  const buttons = Object.entries(graphs).map(([name, url]) =>
    element("button", { type: "button", onclick: (event) => show(event.currentTarget, name, url) }, `Graph: ${name}`),
  );
  function show(chosen, name, url) {
    for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
    const src = `${root}/assets/netron/index.html?${new URLSearchParams({ url, identifier: "model.onnx" })}`;
    part("#viewer").replaceChildren(element("iframe", { title: `The graph: ${name}`, src }));
  }
  part("#graphs").replaceChildren(...buttons);
  part("#viewer").replaceChildren();
  (buttons[1] ?? buttons[0])?.click();
}

export function showOutcome(job, root) {
  const report = job.report ?? job.error?.report;
  section.hidden = !(report || job.inspection);
  if (section.hidden) return;
  const { cards, notes } = report ? ofReport(report) : ofInspection(job.inspection);
  part("h2").textContent = report?.source ? `Result for ${report.source}` : "Result";
  part(".cards").replaceChildren(
    ...cards.filter(Boolean).map(([label, value, className = ""]) => element("div", {}, label, element("b", { className }, value))),
  );
  part("#notes").replaceChildren(...notes.filter(Boolean).map((note) => element("li", {}, note)));
  part("#links").replaceChildren(
    ...(report?.files ?? []).map((file) => element("a", { href: file.url, download: "" }, `Download ${file.name}`)),
    report ? element("a", { href: `${root}/jobs/${job.id}` }, "Open the report") : "",
  );
  showGraphs(job.graphs, root);
  part("h2").focus();
}

export function hideOutcome() {
  part("#viewer").replaceChildren(); // Netron cannot lay a graph out in a hidden frame
  section.hidden = true;
}
