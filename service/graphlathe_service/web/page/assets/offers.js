// The fields that fit the attached model. Each adds an entry to an option: its `prefix`, and then what it holds.

import { byId, element, fill } from "./dom.js";
import { traitsOf } from "./traits.js";
import { typeOf } from "./words.js";

const SCALINGS = [
  ["from 0 to 1", "0", "255"],
  ["from −1 to 1", "127.5", "127.5"],
  ["with ImageNet's mean and std", "123.675,116.28,103.53", "58.395,57.12,57.375"],
];

/** The id comes from the names, so that what was typed outlasts a reload, or a new export of the model. */
function offer(label, help, control) {
  control.id = `offer-${control.dataset.option}-${encodeURIComponent(label)}`;
  const caption = element("label", { htmlFor: control.id }, label);
  if (control.type === "checkbox") caption.prepend(control, " ");
  return element("div", { className: "field" }, caption, control.type !== "checkbox" && control, element("small", {}, help));
}

const entry = (option, name, properties) => element("input", { dataset: { option, prefix: `${name}:` }, ...properties });
const toggle = (option, value) => element("input", { type: "checkbox", value, dataset: { option } });

function sizes(inputs) {
  const isName = (dim) => typeof dim === "string" && /^[\w.]+$/.test(dim) && !dim.startsWith("unk__");
  const names = new Set(inputs.flatMap(({ shape }) => shape?.filter(isName) ?? []));
  const unnamed = inputs.filter(({ shape }) => shape?.some((dim) => typeof dim !== "number" && !isName(dim)));
  return [
    [...names].map((name) =>
      offer(`Fix ${name}`, "A size, or nothing to keep it free.", entry("dims", name, { placeholder: "any size", inputMode: "numeric" })),
    ),
    unnamed.slice(0, 4).map((input) => {
      const placeholder = input.shape.map((dim) => (typeof dim === "number" ? dim : "?")).join(",");
      return offer(`Fix the shape of ${input.name}`, `It is ${typeOf(input)}.`, entry("input_shapes", input.name, { placeholder }));
    }),
  ];
}

/** One choice sets both `input_mean` and `input_std`. */
function scaling({ name }) {
  const choice = ([label, mean, std]) => element("option", { value: `${name}:${mean}`, dataset: { also: `input_std=${name}:${std}` } }, label);
  const select = element("select", { dataset: { option: "input_mean" } }, element("option", { value: "" }, "as my own code scales them"), SCALINGS.map(choice));
  return offer("The model wants pixels", "If you say how, the result takes 0 to 255 and scales them itself. Pictures as samples need that.", select);
}

function samplesHelp({ picture, takesText }) {
  const kinds = [picture && "pictures (PNG or JPEG)", takesText && "a .txt with one text a line, and the model's tokenizer.json"];
  return `Real inputs make the check surer: ${[...kinds, ".npz files with one array an input"].filter(Boolean).join(", or ")}.`;
}

function connections(first, second) {
  const sources = first.outputs.map(({ name }) => name);
  return traitsOf(second).needed.map((input) => {
    const byItself = sources.includes(input.name) ? `${input.name}, by its name` : "nothing: it stays an input";
    const choices = sources.filter((name) => name !== input.name).map((name) => element("option", { value: `${name}=${input.name}` }, name));
    const select = element("select", { dataset: { option: "connect" } }, element("option", { value: "" }, byItself), choices);
    return offer(`Feed ${input.name} from`, `The second model wants ${typeOf(input)}.`, select);
  });
}

export function showOffers(model, other) {
  const traits = model && traitsOf(model);
  fill(
    byId("offers"),
    traits && [
      sizes(traits.needed),
      traits.picture?.dtype?.startsWith("float") && scaling(traits.picture),
      traits.mask && offer("Skip the padding", `Tokens that ${traits.mask.name} masks cost no time, and give zeros.`, toggle("unpad", traits.mask.name)),
      traits.isDecoder && offer("Only the last token", "Its logits are all that generating text needs.", toggle("last_token", "on")),
    ],
  );
  fill(byId("connections"), model && other && connections(model, other));
  byId("sampling").querySelector("small").textContent = samplesHelp(traits ?? {});
}
