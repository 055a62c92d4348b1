// What kind of model this is, as far as its inspection tells. These are guesses, which only decide what is offered.

const isInteger = ({ dtype }) => /int|bool/.test(dtype);

export function traitsOf({ inputs, op_types: ops }) {
  const number = (pattern) => Object.entries(ops).reduce((sum, [op, times]) => sum + (pattern.test(op) ? times : 0), 0);
  const [convolutions, products] = [number(/^Conv(Transpose)?$/), number(/^(MatMul|Gemm|LSTM|GRU)$/)];
  const needed = inputs.filter((input) => !input.has_default);
  const isDecoder = needed.some(({ name, shape }) => /past|cache/i.test(name) && shape?.length >= 3);
  return {
    needed,
    isDecoder,
    isCompressible: convolutions + products > 0 && !number(/Quantize|Integer|QLinear|NBits/),
    isConvolutional: convolutions > products,
    mask: isDecoder ? null : needed.find(({ name, shape }) => /mask/i.test(name) && shape?.length === 2),
    picture: isDecoder ? null : needed.find(({ shape }) => shape?.length === 4 && [shape[1], shape[3]].some((dim) => dim === 1 || dim === 3)),
    takesText: needed.some((input) => isInteger(input) && /ids|token/i.test(input.name)),
  };
}
