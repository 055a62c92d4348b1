"""Weights in blocks of 4 and 8 bits, and decoders that are judged over text."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest

import graphlathe
from graphlathe import Options, pipeline
from graphlathe.compress.int4.blocks import Format, in_blocks
from graphlathe.errors import TooLarge
from graphlathe.ir import Scratch
from graphlathe.limits import LOCAL_LIMITS
from graphlathe.task import Task
from graphs import model, ops, optimize, parse, session

ROWS = "float[N,64]"
MLP = "Tanh(Tanh(x @ (rand(64, 64) / 8) + rand(64)) @ (rand(64, 64) / 8)) @ (rand(64, 64) / 8)"
FORMS = ["onnxruntime", "portable"]
WORDS, WIDTH = 200, 48
_BLOCK = """
    embedded = Gather(table, a)
    placed = Gather(places, b)
    h = Add(embedded, placed)
    q = MatMul(h, wq)
    k = MatMul(h, wk)
    grown = Concat<axis = 1>(c, k)
    keys = Transpose<perm = [0, 2, 1]>(grown)
    scores = MatMul(q, keys)
    sizes = Shape<start = 1>(d)
    total = Squeeze(sizes)
    columns = Range(zero, total, one)
    rows = Unsqueeze(b, last)
    is_earlier = LessOrEqual(columns, rows)
    is_real = Cast<to = 9>(d)
    are_real = Unsqueeze(is_real, second)
    is_seen = And(is_earlier, are_real)
    masked = Where(is_seen, scores, low)
    shares = Softmax(masked)
    mixed = MatMul(shares, grown)
    update = MatMul(mixed, wo)
    sum = Add(h, update)
    scaled = Mul(sum, gain)
    words = MatMul(scaled, head)
"""


def decoder(*, is_merged=False, is_tied=True):
    """No name tells what an input is for. The width is no multiple of the block."""
    random = np.random.default_rng(0)

    def weight(*shape, scale=WIDTH**-0.5):
        return (random.standard_normal(shape) * scale).astype(np.float32)

    table, inputs = weight(WORDS, WIDTH, scale=0.4), f"int64[B,S] a, int64[B,S] b, float[B,P,{WIDTH}] c, int64[B,T] d"
    body = f"{_BLOCK} y = Identity(words)\n z = Identity(grown)"
    if is_merged:
        branch = f"g () => (words, grown) {{ {_BLOCK} }}"
        other = branch.replace("Concat<axis = 1>(c, k)", "Identity(k)")
        inputs, body = f"{inputs}, bool[1] e", f"y, z = If(e) <then_branch = {branch}, else_branch = {other}>"
    return parse(
        f"""({inputs}) => (float[B,S,{WORDS}] y, float[B,T,{WIDTH}] z)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{2}}, int64[1] second = {{1}}, float low = {{-1e9}}>
        {{ {body} }}""",
        table=table,
        head=table.T if is_tied else weight(WIDTH, WORDS, scale=0.4),
        places=weight(64, WIDTH, scale=0.1),
        gain=1 + weight(WIDTH),
        **{name: weight(WIDTH, WIDTH) for name in ("wq", "wk", "wo")},
    )


def prompt(ids, cache=None):
    cache = np.zeros((1, 0, WIDTH), np.float32) if cache is None else cache
    past, total = cache.shape[1], cache.shape[1] + len(ids)
    return {"a": ids[None], "b": np.arange(past, total)[None], "c": cache, "d": np.ones((1, total), np.int64)}


def texts(count, seed=0):
    return list(np.random.default_rng(seed).integers(0, WORDS, (count, 64)))


def deployed(proto):
    return onnxruntime.InferenceSession(proto.SerializeToString())


def kl(before, after):
    """On other text, of which the second half reads the model's own cache."""

    def log_probabilities(runner):
        logits, names = [], {value.name for value in runner.get_inputs()}
        for ids in texts(8, seed=1):
            cache = None
            for half in np.split(ids, 2):
                flag = {"e": np.array([cache is not None])} if "e" in names else {}
                scores, cache = runner.run(None, prompt(half, cache) | flag)
                logits.append(scores[0].astype(float))
        return np.concatenate(logits) - np.log(np.exp(np.concatenate(logits)).sum(1, keepdims=True))

    want, got = log_probabilities(session(before)), log_probabilities(deployed(after))
    return (np.exp(want) * (want - got)).sum(1).mean()


def rows(count=6, seed=0, width=64, dtype=np.float32):
    """They lie near a subspace, as activations do."""
    mixing, random = np.random.default_rng(9).standard_normal((8, width)) / 3, np.random.default_rng(seed)
    draws = (random.standard_normal((64, 8)) @ mixing + random.standard_normal((64, width)) / 10 for _ in range(count))
    return [{"x": draw.astype(dtype)} for draw in draws]


def error(before, after, feeds):
    want, got = (
        np.concatenate([each.run(None, feed)[0] for feed in feeds]).astype(float)
        for each in (session(before), deployed(after))
    )
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def to_int4(proto, **options):
    return optimize(proto, **{"precision": "int4", "validation": "require", "target": "onnxruntime"} | options)


def forms(report):
    return [layer.form for layer in report.precision.layers]


def test_errors_cancel_on_inputs_like_those_seen(tmp_path):
    seen, later = (np.concatenate([feed["x"] for feed in rows(seed=seed)]) for seed in (0, 1))
    matrix, moments = np.random.default_rng(2).standard_normal((64, 40), np.float32), seen.T @ seen
    plain, careful = (
        np.linalg.norm(later @ (in_blocks(matrix, Format(4, 32, True), None, m, Scratch(tmp_path)).restored() - matrix))
        for m in (None, moments)
    )
    assert careful < plain / 2


@pytest.mark.parametrize(
    ("target", "is_merged", "is_tied"),
    [("onnxruntime", False, True), ("onnxruntime", True, False), ("portable", True, True)],
)
def test_a_decoder_writes_its_own_text_and_is_judged_by_kl(target, is_merged, is_tied):
    proto = decoder(is_merged=is_merged, is_tied=is_tied)
    after, report = to_int4(proto, target=target, max_error=0.1)
    logits, cache = report.precision.errors
    assert (logits.metric, logits.budget, cache.metric) == ("kl", 0.1, "ignore")
    assert kl(proto, after) == pytest.approx(logits.error, rel=0.5)
    assert "of the model's own writing calibrated int4" in str(report.validation.assumptions)
    assert ("int4" in forms(report), report.precision.kept) == (True, [])
    assert report.after.bytes < report.before.bytes / 3
    tables = [tensor for tensor in after.graph.initializer if WORDS in tensor.dims and len(tensor.raw_data) > 4000]
    assert len(tables) == 2 - is_tied


def test_a_tighter_budget_buys_more_bits_and_holds_on_other_text():
    proto, sizes = decoder(), []
    for budget in (0.1, 0.0003):
        after, report = to_int4(proto, metric=[f"y:kl:{budget}"], samples=list(map(prompt, texts(24))))
        assert kl(proto, after) < budget * 1.2
        assert "768 tokens from the samples and of the model's own writing calibrated" in str(
            report.validation.assumptions
        )
        sizes.append(report.after.bytes)
    assert sizes == sorted(set(sizes))


def test_a_decoder_that_scores_only_its_last_token_is_judged_on_many_steps():
    proto = decoder()
    proto.graph.node[-2].CopyFrom(onnx.helper.make_node("Gather", ["words", "final"], ["y"], axis=1))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), "final"))
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
    _, report = to_int4(proto, max_error=0.1)
    assert "of 684 rows" in report.precision.errors[0].summary


def test_a_cache_that_metric_names_is_judged_too_and_progress_tells_the_time_left(tmp_path, monkeypatch):
    monkeypatch.setattr("graphlathe.compress.int4.schedule._QUIET_SECONDS", 0)
    onnx.save(decoder(), source := tmp_path / "in.onnx")
    options, stages = Options(precision="int4", max_error=1, metric=["z:relative:0.02"]), []
    report = pipeline.run(Task(source, tmp_path, options), stages.append)
    assert 0 < report.precision.errors[1].error <= 0.02
    assert any(stage.startswith("quantize layer 2 of") and stage.endswith(" left") for stage in stages)


@pytest.mark.parametrize("target", [*FORMS, "tensorrt"])
@pytest.mark.parametrize(
    ("code", "width", "dtype"),
    [
        (MLP, 64, "float"),
        ("Gemm(Tanh(Gemm(x, rand(70, 41) / 8, rand(41), alpha=0.5)), rand(33, 41), rand(33), transB=1)", 70, "float"),
        ("w = Identity(rand(64, 64) / 8); Tanh(Tanh(x @ w) @ w)", 64, "float"),
        ("Gemm(x, rand(64, 64) / 8, Tanh(Tanh(x @ (rand(64, 64) / 8)) @ (rand(64, 64) / 8)), beta=2.0)", 64, "float"),
        (MLP, 64, "float16"),
    ],
)
def test_encoders_keep_within_the_budget(target, code, width, dtype):
    proto, kind = model(code, x=f"{dtype}[N,{width}]"), np.float16 if dtype == "float16" else np.float32
    after, report = to_int4(proto, target=target, max_error=0.2, samples=rows(width=width, dtype=kind))
    assert set(forms(report)) == {"int4"}
    assert ("MatMulNBits" if target == "onnxruntime" else "DequantizeLinear") in ops(after)
    assert after.opset_import[0].version == (18 if target == "onnxruntime" else 21)
    assert error(proto, after, rows(seed=1, width=width, dtype=kind)) == pytest.approx(report.precision.error, rel=0.3)


@pytest.mark.parametrize("target", [*FORMS, "tensorrt"])
def test_the_layer_that_costs_most_gets_8_bits(target):
    proto = model("Sin(x @ rand(64, 64)) @ (rand(64, 64) / 8)", x=ROWS)
    after, report = to_int4(proto, target=target, max_error=0.2, samples=rows())
    assert forms(report) == ["int8", "int4"]
    assert error(proto, after, rows(seed=1)) < 0.2


@pytest.mark.parametrize("target", FORMS)
def test_activations_that_8_bits_would_ruin_stay_in_float(target):
    """One channel of each block is huge, and no weight reads it."""
    proto = model("x @ (rand(64, 64) * (np.arange(64) % 32 > 0)[:, None].astype('f'))", x=ROWS)
    loud = [[{"x": f["x"] + np.float32(1e5) * (np.arange(64) % 32 == 0)} for f in rows(seed=n)] for n in (0, 1)]
    after, report = to_int4(proto, target=target, max_error=0.1, samples=loud[0])
    assert "float activations" in forms(report)[0]
    assert error(proto, after, loud[1]) < 0.1


def test_a_weight_in_a_loop_is_rounded_without_calibration():
    proto = parse(
        """(float[N,64] x) => (float[N,64] y) <int64 trips = {40}> {
            y = Loop(trips, , x) <body = g (int64 i, bool go, float[N,64] h) => (bool again, float[N,64] next) {
                again = Identity(go)
                product = MatMul(h, w)
                next = Add(product, x) }> }""",
        w=np.random.default_rng(0).standard_normal((64, 64), np.float32) / 32,
    )
    after, report = to_int4(proto, samples=rows())
    assert report.precision.converted == 1
    assert error(proto, after, rows(seed=1)) < 0.05


@pytest.mark.parametrize(
    ("code", "options", "reason"),
    [
        ("x @ rand(64, 4)", {}, "too small"),
        (MLP, {"keep_precision": ["MatMul", "Gemm"]}, "keep_precision names it"),
        ("w = Identity(rand(64, 64)); (x @ w, w * ReduceSum(x))", {}, "another node needs its weight"),
        ("Gemm(Transpose(x) @ x, rand(64, 64), transA=1)", {}, "no kernel"),
        ("Relu(x)", {}, "has no MatMul"),
    ],
)
def test_converting_nothing_is_refused(code, options, reason):
    with pytest.raises(graphlathe.CannotConvert, match=reason):
        to_int4(model(code, x=ROWS), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "portable", "opset": 18}, "cannot have opset=18"),
        ({"target": "opencv4"}, "cannot have target=opencv4"),
        ({"avoid": ["MatMulNBits", "DequantizeLinear"]}, "cannot be avoided"),
        ({"validation": "off"}, "precision=int4 runs the model"),
        ({"target": "portable", "exact": True}, "which precision=int4 cannot"),
        ({"rtol": 0.1}, "this int4 result"),
        ({"samples": [*rows(), {"x": np.full((1, 64), np.nan)}]}, "cannot calibrate int4"),
    ],
)
def test_options_that_do_not_go_with_it_are_refused(options, message):
    with pytest.raises(graphlathe.InvalidOption, match=message):
        to_int4(model(MLP, x=ROWS), **options)


def test_a_budget_that_nothing_meets_is_refused():
    with pytest.raises(graphlathe.ValidationFailed, match="no layer can be in 4 or 8 bits"):
        to_int4(model(MLP, x=ROWS), max_error=1e-5, samples=rows())


def test_a_job_that_cannot_end_in_time_is_refused_before_any_work(tmp_path):
    onnx.save(decoder(), source := tmp_path / "in.onnx")
    task, stages = Task(source, tmp_path, Options(precision="int4")), []
    with pytest.raises(TooLarge, match="would take at least"):
        pipeline.run(
            dataclasses.replace(task, limits=dataclasses.replace(LOCAL_LIMITS, job_time_limit=1e-6)), stages.append
        )
    assert "optimize" not in stages


def table_model(head):
    """Only the table is large."""
    table = np.random.default_rng(0).standard_normal((8192, 64), np.float32)
    body = {"none": "y = Tanh(h)", "tied": "y = MatMul(h, tied)", "untied": "y = MatMul(h, other)"}[head]
    weights = {"none": {}, "tied": {"tied": table.T}, "untied": {"other": table[::-1].T}}[head]
    return parse(f"(int64[N] x) => (float[N,?] y) {{ h = Gather(table, x)  {body} }}", table=table, **weights)


def words(rare_share, seed=0):
    """All but a share of them are among the first 500."""
    random = np.random.default_rng(seed)
    draws = (random.integers(0, np.where(random.random(256) < rare_share, 8192, 500)) for _ in range(6))
    return [{"x": ids} for ids in draws]


@pytest.mark.parametrize("head", ["none", "tied", "untied"])
def test_only_the_commonest_entries_of_a_table_get_8_bits(head):
    proto, budget = table_model(head), 0.06 if head == "none" else 0.11
    after, report = to_int4(proto, max_error=budget, samples=words(0.03))
    assert "int4, the first 512 entries in int8" in forms(report)
    assert error(proto, after, words(0.03, seed=1)) < budget
    assert report.after.bytes < 400_000 * (1 + (head == "untied"))
    ends, runner = np.array([0, 511, 512, 8191]), deployed(after)
    assert error(proto, after, [{"x": ends}]) < 0.15
    np.testing.assert_array_equal(runner.run(None, {"x": ends - 8192}), runner.run(None, {"x": ends}))


@pytest.mark.parametrize("rare_share", [0, 1], ids=["the rest is never read", "all are read alike"])
def test_a_table_stays_whole_unless_its_rest_is_read_but_seldom(rare_share):
    assert forms(to_int4(table_model("none"), max_error=0.06, samples=words(rare_share))[1]) == ["int8"]


def test_samples_of_a_narrow_kind_do_not_spoil_a_decoder_for_other_text():
    proto = decoder()
    after, _ = to_int4(proto, metric=["y:kl:0.002"], samples=[prompt(ids % 3) for ids in texts(24)])
    assert kl(proto, after) < 0.002 * 1.2


@pytest.mark.parametrize("shape", [[2, 5, 64], [10, 64], [2, 1, 5, 64]])
def test_a_batch_that_works_at_one_size_only_is_probed_whole(shape):
    proto = parse(
        "(float[N,5,64] x) => (float[?,?] y) { r = Reshape(x, shape)  m = MatMul(r, w)  y = Flatten(m) }",
        shape=shape,
        w=np.random.default_rng(0).standard_normal((64, 64), np.float32),
    )
    samples = [{"x": feed["x"][:10].reshape(2, 5, 64)} for feed in rows()]
    assert forms(to_int4(proto, max_error=0.3, samples=samples)[1]) == ["int4"]
