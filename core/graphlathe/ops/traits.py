"""The properties that an op can have. `node.op in STEP` asks for one, and `define` gives it."""


class Trait(set[str]):
    """The names of the ops that have a property."""

    def __init__(self, *implied: "Trait") -> None:
        super().__init__()
        self._implied = implied

    def give(self, op: str) -> None:
        self.add(op)
        for trait in self._implied:
            trait.give(op)


# What an op does with elements.

KEEPS_ELEMENTS = Trait()
"""Each result is an operand's element, or is computed from one element of each operand."""
ANY_LAYOUT = Trait()
"""It can work on transposed data, once its axes and constants are transposed too. A `layout` gives this."""
ELEMENTWISE = Trait(KEEPS_ELEMENTS, ANY_LAYOUT)
UNARY = Trait(ELEMENTWISE)
BROADCASTING = Trait(ELEMENTWISE)
SYMMETRIC = Trait()
"""Swapping two operands changes at most the sign of a zero."""
COMMUTATIVE = Trait(SYMMETRIC)
"""Swapping its two operands changes no bit."""
IDEMPOTENT = Trait()
INVOLUTION = Trait()
SELECTS = Trait()
"""Its results are elements of its first input, so that input's role carries over."""
MOVEMENT = Trait(KEEPS_ELEMENTS)
"""It only moves or copies elements, of any type."""
VIEW = Trait(MOVEMENT, SELECTS)
"""The same elements in the same order."""
BROADCAST = Trait(MOVEMENT)
REDUCTION = Trait(ANY_LAYOUT)
GLOBAL_POOL = Trait()
RECURRENT = Trait()
CONVOLUTION = Trait()
TAKES_WEIGHTS = Trait()
NORMALIZATION = Trait()
"""Its second and third input scale and shift its result."""
SHAPE_ONLY = Trait()
"""It reads its input's shape, and none of its elements."""
OPTIONAL_OUTPUTS = Trait()
"""Its later outputs can be left out."""

# How it reacts to rounding.

FORGETS_ZERO_SIGN = Trait()
DECISION = Trait()
"""The last bit of a float can flip its result."""
STEP = Trait(DECISION)
"""It rounds to a whole number. So does a Cast to an integer."""
THRESHOLD = Trait()
"""Its result jumps where an operand crosses some value."""
COMPARISON = Trait(BROADCASTING, DECISION, THRESHOLD, FORGETS_ZERO_SIGN)
ROUNDS_BY_LAYOUT = Trait()
"""Its last bits depend on the order of its input's axes."""
QUANTIZER = Trait()
QUANTIZATION_MARK = Trait()
"""Back ends read where it stands, so it is never folded or merged."""
OVERFLOW_PRONE = Trait()
"""Ordinary inputs can take its result out of the range of float16."""
BOUNDED = Trait()
"""Its result is taken to fit float16, whatever went in."""
PERIODIC = Trait(BOUNDED)
RANDOM = Trait()

# What it does with sizes.

SHAPE_ARITHMETIC = Trait()
"""Dims are followed through it."""
KEEPS_DIMS = Trait()
"""Each dim of its result is 1 or one of the input's."""
SIZED_BY_DATA = Trait()
UNRELIABLE_SIZES = Trait()
"""onnx and onnxruntime disagree about its sizes in some cases, so only the rank is taken from onnx."""
FLATTENED_BEFORE_13 = Trait()
"""Before opset 13 it worked on all axes from `axis` on."""
