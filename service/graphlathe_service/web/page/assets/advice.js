// Choosing options from where the model will run and what matters.

import { traitsOf } from "./traits.js";

const GPUS = ["tensorrt", "cuda", "webgpu"];
const FAST_IN_INT8 = ["portable", "onnxruntime", "web", "openvino"];
const HAS_INT4_KERNELS = ["onnxruntime", "web", "cuda", "webgpu"];

const SAME = [{}, "The graph is simplified, and the result must agree with the original."];
const HALF = [{ precision: "fp16" }, "It computes in float16, which halves the weights."];
const INT8_WEIGHTS = [{ precision: "int8", activations: "float" }, "Its weights are stored in int8, and it still computes in floats."];
const INT4 = [{ precision: "int4" }, "Its weights are stored in 4 bits, and in 8 where the error budget needs them."];
const TUNED = "Variants are timed, and the fastest one is kept. The answers stay the same.";

function forSpeed(target, traits, hasSamples) {
  if (GPUS.includes(target)) return traits.isCompressible ? HALF : SAME;
  if (!traits.isCompressible || !FAST_IN_INT8.includes(target)) return [{ tune: true }, TUNED];
  if (traits.isConvolutional && !hasSamples) return [{ tune: true }, `${TUNED} With two or more samples, int8 is used instead.`];
  return [{ precision: "int8", measure: true }, "Its layers compute in int8, as far as the error budget allows."];
}

/** The smallest form that suits the runtime. */
function forSize(target, traits) {
  if (!traits.isCompressible) return [{ strip: true }, "It has no weights that could shrink, so names and notes are dropped."];
  if (traits.isDecoder && HAS_INT4_KERNELS.includes(target)) return INT4;
  return GPUS.includes(target) ? HALF : INT8_WEIGHTS;
}

/** Gives options by name, and what they do in words. */
export function advise({ target, aim, model, hasSamples }) {
  if (aim === "same" || !model) return SAME;
  return (aim === "speed" ? forSpeed : forSize)(target, traitsOf(model), hasSamples);
}
