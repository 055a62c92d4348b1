// Numbers, times and stages in plain words.

export const count = (number) => number.toLocaleString("en");

export const several = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
  const whole = Math.floor(seconds);
  return whole < 60 ? `${whole} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
}

export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: "short", ...(isToday ? {} : { dateStyle: "medium" }) });
}

export const typeOf = ({ dtype, shape }) => (dtype ?? "?") + (shape ? `[${shape.map((dim) => dim ?? "?").join(", ")}]` : "");

export const runtimeTitle = (target) => document.getElementById(`target-${target}`)?.dataset.title ?? target;

export function jobTitle({ command, source, other }) {
  const second = other ? ` ${command === "join" ? "and" : "with"} ${other}` : "";
  return `${capitalized(command)} ${source ?? "a model"}${second}`;
}

const STAGES = [
  [/^read$/, "Reading the model"],
  [/^write$/, "Writing the result"],
  [/^validate$/, "Running the model to check its answers"],
  [/^measure$/, "Timing the model"],
  [/^tune .*/, "Timing variants, to find the fastest"],
  [/^(?:check|run in) (.*)/, "Trying it in $1"],
  [/^find (.*)/, "Finding $1"],
  [/^probe (.*)/, "Measuring the error of $1"],
  [/^quantize (.*)/, "Converting $1"],
  [/^try (\w+).*/, "Trying $1 within the error budget"],
  [/^(quantize|convert_precision)\w*$/, "Converting the weights"],
  [/^\w+$/, "Simplifying the graph"], // all other single words name passes
];

export function stageOf({ state, progress }) {
  if (state === "queued") return "Waiting for the server's other jobs";
  if (!progress) return "Starting";
  const [pattern, words] = STAGES.find(([each]) => each.test(progress)) ?? [];
  return pattern ? progress.replace(pattern, words) : capitalized(progress);
}
