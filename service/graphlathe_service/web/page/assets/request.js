// What the form asks for, and that request as a curl line and as a command.

const SORTS = [
  [/\.np[yz]$/i, "samples"],
  [/\.rules$/i, "rules"],
  [/\.(onnx|onnxte?xt|json|zip|tar|t?gz|xz|bz2)$/i, "model"],
];

export const command = (form) => form.elements.namedItem("command").value;

const fileInputs = (form) => [...form.querySelectorAll("[data-commands]:not([hidden]) > [type=file]")];

export const files = (form) => fileInputs(form).flatMap((input) => [...input.files].map((file) => [input.id, file]));

/** Puts each dropped file into the field that its name suggests. */
export function sortFiles(form, dropped) {
  const fields = new Map(fileInputs(form).map((input) => [input.id, new DataTransfer()]));
  const hasModel = () => fields.get("model").files.length || (dropped.length === 1 && form.querySelector("#model").value);
  for (const file of dropped) {
    const isAlone = dropped.length === 1 && !form.querySelector("#model").value;
    let part = SORTS.find(([pattern]) => pattern.test(file.name))?.[1] ?? (isAlone ? "model" : "data");
    if (part === "model" && fields.has("other") && hasModel()) part = "other";
    if (!fields.has(part) || (["model", "other"].includes(part) && fields.get(part).files.length)) {
      throw new Error(`There is no place for ${file.name} in this task.`);
    }
    fields.get(part).items.add(file);
  }
  for (const [part, list] of fields) {
    if (list.files.length) form.querySelector(`#${part}`).files = list.files;
  }
}

/** Pairs of a name and a value, for all that is not at its default. */
export function options(form) {
  return [...form.querySelectorAll(`#${command(form)}-options [name]`)].flatMap((field) => {
    if (field.type === "checkbox") return field.checked === field.defaultChecked ? [] : [[field.name, field.checked]];
    return field.value.split("\n").map((line) => line.trim()).filter(Boolean).map((line) => [field.name, line]);
  });
}

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function namedFiles(form) {
  const named = files(form).map(([part, file]) => [part, file.name]);
  const needed = command(form) === "compare" ? [["model", "a.onnx"], ["other", "b.onnx"]] : [["model", "model.onnx"]];
  return [...needed.filter(([part]) => !named.some(([given]) => given === part)), ...named];
}

export function asCurl(form, base, hasToken) {
  const saved = { optimize: ["application/octet-stream", "optimized.onnx"], split: ["application/zip", "parts.zip"] };
  const [type, target] = saved[command(form)] ?? [];
  const query = String(new URLSearchParams(options(form)));
  const spelled = (name) => (/[,;"]/.test(name) ? `"${name.replaceAll('"', '\\"')}"` : name);
  const words = [
    ...namedFiles(form).flatMap(([part, name]) => ["-F", `${part}=@${spelled(name)}`]),
    ...(type ? ["-H", `Accept: ${type}`, "-o", target] : []),
    `${base}/${command(form)}${query && "?"}${query}`,
  ];
  const token = hasToken ? ['-H "Authorization: Bearer $GRAPHLATHE_TOKEN"'] : [];
  return ["curl --fail-with-body", ...token, ...words.map(quoted)].join(" ");
}

export function asCommand(form) {
  const named = namedFiles(form).map(([part, name]) => [part, name.replace(/^-/, "./-")]);
  const of = (wanted) => named.filter(([part]) => part === wanted).map(([, name]) => name);
  const flags = options(form).map(([name, value]) => {
    const flag = name.replaceAll("_", "-");
    return typeof value === "boolean" ? `--${value ? "" : "no-"}${flag}` : `--${flag}=${value}`;
  });
  const target = { optimize: ["optimized.onnx"], split: ["parts"] }[command(form)] ?? of("other");
  const extras = ["samples", "rules"].flatMap((part) => of(part).map((name) => `--${part}=${name}`));
  return ["graphlathe", command(form), ...of("model"), ...target, ...flags, ...extras].map(quoted).join(" ");
}
