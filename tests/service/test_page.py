"""The page, the report and Swagger UI in a real browser. A visit is slow, so each goes through several matters."""

import io
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect

from graphs import model, parse
from service.browser import DESKTOP, PHONE, visiting
from service.harness import serve
from service.models import REDUCIBLE, endless, npz, op_types, weights_of, with_weights

pytestmark = pytest.mark.chromium

TOKEN = "open-sesame"
HTML = "<img src=x onerror=alert(1)>"
CLASSIFIER = (Path(__file__).parents[2] / "examples/classifier.onnx").read_bytes()
BRANCHING = """(float[N,3] x, bool c) => (float[N,3] y) {
    first = Relu(x)  second = Relu(first)  middle = Sin(second)
    y = If(c) <then_branch = a () => (float[N,3] p) {inner = Relu(middle) p = Cos(inner)},
               else_branch = b () => (float[N,3] q) {q = Tanh(middle)}>
}"""


def home_of(server):
    return f"{server.http.base_url}".rstrip("/") + "/"


@pytest.fixture(params=[(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"])
def screen(request):
    return request.param


@pytest.fixture
def visit(server, chromium, screen):
    with visiting(chromium, home_of(server), *screen) as visit:
        yield visit


def link(page, name):
    return page.get_by_role("link", name=name)


def button(page, name):
    return page.get_by_role("button", name=name)


def test_from_a_dropped_model_to_a_checked_download_and_what_changed(visit):
    """On the desktop that takes three clicks, and on the phone the keyboard alone."""
    page = visit.page
    visit.drop({"net.onnx": CLASSIFIER})
    expect(page.locator("#models")).to_contain_text(re.compile(r"856 bytes.*image.*scores.*Runs as it is: onnxruntime"))
    if page.viewport_size == DESKTOP:
        page.get_by_role("radio", name=re.compile("^onnxruntime runs as it is")).click()
        visit.sees("#run", "Optimize").click()
    else:
        visit.tab_to("[name=target]")
        page.keyboard.press("ArrowRight")
        visit.tab_to("#run")
        page.keyboard.press("Enter")
    visit.sees("#status", "Checked: it gives the same answers. It ran in onnxruntime.")
    download = visit.sees("a.primary", "Download")
    if page.viewport_size == PHONE:
        visit.tab_to("a.primary")
    name, content = visit.download(download)
    assert (name, "BatchNormalization" in op_types(content)) == ("net.onnxruntime.onnx", False)
    expect(page.locator("#command-line")).to_have_text(f"graphlathe optimize net.onnx {name} --target=onnxruntime")
    expect(page.locator("#outcome")).to_contain_text("Options: target=onnxruntime")

    expect(visit.graph.locator("[data-change=fused]")).to_contain_text("fused by fold_into_earlier_weights")
    button(page, "1 node changed by constant_reshape_target").press("Enter")
    reshape = visit.graph.locator("[data-change=changed]")
    place = reshape.bounding_box()["y"] - page.locator("#viewer").bounding_box()["y"]
    button(page, "Before").press("Enter")
    expect(button(page, "2 nodes removed by merge_transposes")).to_be_visible()
    expect(visit.graph.locator("[data-change=fused]")).to_have_text([re.compile("Conv"), re.compile("BatchNorm")])
    assert reshape.bounding_box()["y"] - page.locator("#viewer").bounding_box()["y"] == pytest.approx(place, abs=25)
    visit.assert_accessible()


def test_errors_stand_beside_their_cause_and_say_what_to_do(visit, tmp_path):
    page = visit.page
    visit.drop({"notes.txt": b"Remember the milk"})
    visit.sees("#attached .complaint", "not an ONNX model: it is plain text")
    source = tmp_path / "plain.onnx"
    source.write_bytes(model("Relu(x)").SerializeToString())
    page.locator("#files").set_input_files(source)
    visit.run()
    visit.sees("#status.warned", "Nothing changed")
    expect(page.locator("a.primary")).to_have_count(0)

    field = visit.fill("optimize-opset", "new")
    field.press("Enter")
    visit.sees(".field:has(#optimize-opset) .complaint", "valid integer")
    expect(field).to_be_focused()
    assert "#job" not in page.url
    visit.excuse(422)
    field.fill("")
    visit.fill("optimize-input_shapes", "picture:1,3")
    visit.run()
    visit.sees(".field:has(#optimize-input_shapes) .complaint", "unknown input 'picture'; choose from 'x'")
    visit.fill("optimize-input_shapes", "")
    visit.fill("optimize-max_error", "5").press("Enter")
    visit.sees(".complaint", "5 allows an error of 500%")
    visit.assert_accessible()
    button(page, "Use 5%").press("Enter")

    for name, content in (("a.npz", npz(x=np.ones((2, 3), "f"))), ("b.npz", b"")):
        visit.drop({name: content})
    visit.run()
    visit.sees("li:has-text('b.npz') .complaint", "'b.npz' is empty")
    button(page, "Remove b.npz").press("Enter")
    expect(page.locator("#command-line")).to_contain_text(re.compile("--max-error=5% --samples=a.npz$"))
    visit.run()
    expect(page.locator("#outcome")).to_contain_text("max_error=0.05")

    source.write_bytes(REDUCIBLE)
    os.utime(source, (0, 10**9))
    visit.run()
    visit.sees("#attached .complaint", "plain.onnx has changed or moved on your disk")
    visit.errors[:] = [error for error in visit.errors if "ERR_UPLOAD_FILE_CHANGED" not in error]  # from the survey


def test_nothing_is_lost(visit, server):
    page = visit.page
    visit.drop({"slow.onnx": endless()})
    visit.sees("#models h2", "slow.onnx")
    page.locator("#run").dblclick()
    visit.sees("#status", "Running the model to check its answers")
    visit.sees("#elapsed", re.compile(r"^\d+ s$"))
    page.reload()
    visit.sees("#status", "Running the model")
    page.go_back()
    expect(page.locator("#recent")).to_contain_text("Optimize slow.onnx running")
    tab = page.context.new_page()
    tab.goto(home_of(server))
    link(tab, "Optimize slow.onnx").press("Enter")
    expect(tab.locator("#status")).to_contain_text("Running the model")
    button(tab, "Cancel").dblclick()
    expect(tab.locator("#status")).to_have_text("It was cancelled.")
    expect(page.locator("#recent")).to_contain_text("slow.onnx cancelled, expires at")
    assert server.job(tab.url[-32:])["state"] == "cancelled"
    tab.close()

    content, weights = with_weights(location="net.onnx.data")
    visit.drop({"net.onnx": content, "net.onnx.data": weights})
    page.get_by_label("Fix N").fill("7")
    visit.fill("optimize-external_data", "always")
    visit.run()
    name, content = visit.download(link(page, "Download"))
    archive = zipfile.ZipFile(io.BytesIO(content))
    [location] = onnx.load_from_string(archive.read("net.optimized.onnx")).graph.initializer[0].external_data[:1]
    assert (name, location.value) == ("net.optimized.zip", "net.optimized.onnx.data")
    assert archive.read(location.value).startswith(weights)
    link(page, "Open the report").click()
    expect(link(page, "Download")).to_have_text(["Download net.optimized.zip"])
    page.go_back()
    expect(page.get_by_label("Fix N")).to_have_value("7")
    expect(page.locator("#attached li")).to_have_count(2)
    expect(page.locator("#optimize-external_data")).to_have_value("always")

    expect(visit.graph.locator("#origin")).to_contain_text("MatMul")
    server.http.delete(f"/jobs/{page.url[-32:]}")
    button(page, "Before").click()
    expect(page.locator("#status")).to_contain_text("This job has expired")
    expect(page.locator("#recent")).to_contain_text("Optimize net.onnx expired")
    visit.excuse(404)


def test_the_other_tasks(visit):
    page = visit.page
    outcome = page.locator("#outcome")
    visit.drop({"a.onnx": parse(BRANCHING).SerializeToString()})
    page.locator("#task-optimize").press("ArrowRight")
    page.keyboard.press("Enter")
    expect(outcome.get_by_role("row", name="onnxruntime runs as it is")).to_be_visible()

    page.locator("#task-inspect").check()
    visit.fill("inspect-search", "iner").press("Enter")
    button(page, "inner").press("Enter")
    expect(outcome.get_by_role("row").last).to_have_text(re.compile("^innerRelu.*then_branch of If"))
    visit.fill("inspect-limit", "2")
    visit.fill("inspect-search", "Relu").press("Enter")
    visit.sees("#status", "3 values found")
    expect(outcome).to_contain_text("Only the first 2 are listed")

    page.locator("#task-split").check()
    expect(page.locator(".field:has(#optimize-measure)")).to_have_attribute("hidden", "")
    visit.fill("optimize-parts", "second, middle")
    visit.run()
    expect(outcome.get_by_role("row")).to_contain_text(["Part", "part_0.onnx2second, middle", "part_1.onnx"])
    expect(page.locator("#sides button")).to_have_text(["Before", "Part 0", "Part 1"])
    expect(link(page, "Download a.parts.zip")).to_be_visible()

    visit.run("compare")
    visit.sees("#drop .complaint", "takes a second model")
    visit.drop({"b.onnx": parse(BRANCHING.replace("Sin", "Cos")).SerializeToString()})
    visit.run()
    visit.sees("#status.failed", "a.onnx and b.onnx differ.")
    expect(page.locator("#sides button")).to_have_text(["a.onnx", "b.onnx"])

    page.locator("#task-join").check()
    page.get_by_label("Feed x from").select_option("y")
    visit.run()
    visit.sees("#status", "Checked")
    assert op_types(visit.download(link(page, "Download a+b.optimized.onnx"))[1]).count("If") in (1, 2)
    expect(outcome).to_contain_text("connect=y:x")


def test_what_is_offered_and_advised_fits_the_model(server, chromium):
    picture = io.BytesIO()
    Image.effect_noise((16, 16), 50).convert("RGB").save(picture, "PNG")
    encoder = model(
        "Tanh(Gather(rand(50, 64), ids) @ (rand(64, 64) / 8)) * Unsqueeze(Cast(mask, to=1), [2])",
        ids="int64[B,S]",
        mask="int64[B,S]",
    )
    with visiting(chromium, home_of(server)) as visit:
        page, command = visit.page, visit.page.locator("#command-line")
        visit.drop({"text.onnx": encoder.SerializeToString()})
        page.get_by_label("Skip the padding").check()
        page.get_by_role("radio", name="Speed").check()
        visit.drop({"lines.txt": b"one", "tokenizer.json": b"{}"})
        expect(page.locator("#sampling")).to_contain_text("one text a line")
        for flag in ("--unpad=mask", "--precision=int8", "--measure", "--samples=lines.txt --tokenizer=tokenizer.json"):
            expect(command).to_contain_text(flag)
        page.get_by_role("radio", name="TensorRT").check()
        expect(command).to_contain_text(re.compile(r"text.tensorrt.fp16.onnx (?!.*measure)"))

        page.get_by_role("radio", name="Anywhere").check()
        page.get_by_role("radio", name="Size").check()
        for name in ("lines.txt", "tokenizer.json"):
            button(page, f"Remove {name}").click()
        seeing = model("Tanh(Conv(x, rand(128, 3, 5, 5) / 20))", x="float[1,3,16,16]").SerializeToString()
        visit.drop({"eye.onnx": seeing, "noise.png": picture.getvalue()})
        expect(page.locator("#sampling")).to_contain_text("pictures")
        expect(page.get_by_label("Skip the padding")).to_have_count(0)
        visit.run()
        visit.sees("#offers .complaint", "how pixels from 0 to 255")
        page.get_by_label("The model wants pixels").select_option(label="from 0 to 1")
        expect(command).to_contain_text("--input-mean=x:0 --input-std=x:255")
        visit.run()
        visit.sees("#status", "within the error budget")
        assert len(visit.download(link(page, "Download eye.int8.onnx"))[1]) < len(seeing) / 2

        visit.fill("optimize-max_error", "0.00001%").press("Enter")
        visit.sees("#status.failed", "")
        visit.fill("optimize-max_error", "")
        button(page, "Try again with the same answers").click()
        visit.sees("#status", "it gives the same answers")


def test_a_job_from_the_api_has_its_marks_and_its_trace_and_names_stay_text(server, chromium):
    proto = parse("(float[N] x) => (float[N] y) {t = Identity(x) y = Relu(t)}")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = proto.graph.node[0].name = HTML
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = f'"{HTML}'
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HTML
    files = {f"{HTML}.onnx": proto.SerializeToString()}
    job = server.optimize(files={"model": next(iter(files.items()))}, trace=True).json()["id"]
    with visiting(chromium, home_of(server), PHONE) as visit:
        page = visit.page
        page.goto(f"{home_of(server)}jobs/{job}")
        expect(page.locator("ol")).to_contain_text(f"remove_identity on Identity node '{HTML}'")
        visit.assert_accessible()
        assert page.locator("img").count() == 0
        link(page, "See the graphs").click()
        expect(page.locator("#job-title")).to_have_text(f"Optimize {HTML}.onnx")
        button(page, "Before").click()
        visit.graph.locator("[data-change=removed]", has_text="removed by remove_identity").click()
        expect(visit.graph.locator("#sidebar")).to_contain_text(HTML)
        visit.graph.locator("#sidebar [class*=expander]").first.click()
        visit.drop(files)
        expect(page.locator("#models")).to_contain_text(f"{HTML}float[{HTML}]")
        expect(page.get_by_label(f"Fix the shape of {HTML}")).to_be_visible()
        assert (page.locator("img").count(), visit.graph.locator("img").count()) == (0, 0)


def test_the_lines_for_a_pipeline_do_what_the_page_would(server, chromium, tmp_path):
    name, (content, weights) = "it's, odd.onnx", with_weights()
    (tmp_path / name).write_bytes(content)
    with visiting(chromium, home_of(server)) as visit:
        visit.page.locator("#files").set_input_files(tmp_path / name)
        visit.page.get_by_label("Fix N").fill("5")
        lines = [visit.page.locator(selector).text_content() for selector in ("#curl", "#command-line")]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for line in lines:
        subprocess.run(line, shell=True, cwd=tmp_path, env=os.environ | {"PATH": path, "NO_PROXY": "*"}, check=True)
        result = onnx.load(saved := tmp_path / "it's, odd.optimized.onnx")
        assert (result.graph.input[0].type.tensor_type.shape.dim[0].dim_value, weights_of(result)) == (5, weights)
        saved.unlink()


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """With one worker, which the check of a dropped model must give up."""
    with serve(tmp_path_factory.mktemp("locked"), token=TOKEN, workers=1) as server:
        yield server


def test_signing_in_and_out(locked, chromium, screen):
    def sign_in(token):
        page.get_by_label("Token", exact=True).fill(token)
        page.keyboard.press("Enter")

    with visiting(chromium, home_of(locked), *screen) as visit:
        page = visit.page
        sign_in("wrong")
        visit.sees("#login-note", "That token is wrong")
        page.route("**/session", lambda route: route.fulfill(status=502), times=1)
        sign_in(TOKEN)
        visit.sees("#login-note", re.compile("not checked.*HTTP 502"))
        page.keyboard.press("Enter")
        expect(page.locator("#files")).to_be_focused()
        visit.drop({"slow.onnx": endless()})
        expect(page.locator("#today")).to_contain_text("Starting")
        visit.run("inspect")
        visit.sees("#status", "opsets")
        expect(visit.graph.locator("#origin")).to_contain_text("Loop")
        button(page, "Remove slow.onnx").click()
        visit.drop({"a.onnx": REDUCIBLE})
        expect(page.locator("#today")).to_contain_text("Runs as it is")

        job = page.url[-32:]
        page.context.clear_cookies()
        page.goto(f"{home_of(locked)}jobs/{job}")
        expect(page.locator("main")).to_contain_text("You are not signed in")
        link(page, "Enter the token").click()
        page.wait_for_load_state()
        sign_in(TOKEN)
        visit.sees("#status", "opsets")
        page.context.clear_cookies()
        visit.run("optimize")
        visit.sees("#login-note", "Your sign-in has ended")
        sign_in(TOKEN)
        expect(page.locator("#attached")).to_contain_text("a.onnx")

        button(page, "Sign out").press("Enter")
        expect(page.locator("#login")).to_be_visible()
        assert page.context.cookies() == []
        page.wait_for_load_state()
        sign_in(TOKEN)
        expect(page.locator("#drop")).to_be_visible()
        expect(page.locator("#attached li, #recent li")).to_have_count(0)
        page.goto(f"{home_of(locked)}jobs/{'0' * 32}/download")
        expect(page.locator("main")).to_contain_text("This is no longer here")
        expect(link(page, "Go to the page")).to_be_visible()
        visit.excuse(401, 404, 502)
    assert not any(TOKEN in text for text in (*visit.addresses, (locked.data_dir.parent / "server.log").read_text()))


def test_swagger_ui_has_the_file_first_and_works_after_a_reset(server, chromium):
    """Swagger UI takes seconds for each step, so one visit takes turns between desktop and phone widths."""
    with visiting(chromium, home_of(server), PHONE) as visit:
        page = visit.page
        page.get_by_role("link", name="HTTP API").click()
        operation = page.locator("#operations-Models-optimize")
        operation.locator(".opblock-summary-control").click()
        field = operation.locator("[data-property-name=model] input[type=file]")
        file = {"name": "in.onnx", "mimeType": "", "buffer": REDUCIBLE}
        field.set_input_files(file)
        for size in (DESKTOP, PHONE):
            page.set_viewport_size(size)
            assert field.bounding_box()["y"] - operation.bounding_box()["y"] < 500
        operation.get_by_role("button", name="Reset").click()
        turns = (("onnx", "model.onnx", DESKTOP), ("flat", "model.json", PHONE), ("text", "model.onnxtxt", DESKTOP))
        for form, saved_as, size in turns:
            page.set_viewport_size(size)
            field.set_input_files([])
            field.set_input_files(file)
            operation.locator("[data-param-name=format] select").select_option(form)
            with page.expect_response("**/optimize?*") as reply:
                operation.get_by_role("button", name="Execute").click()
            assert reply.value.status == 200, reply.value.text()
            link = operation.locator(f"a[download='{saved_as}']")
            assert b"Relu" in visit.download(link)[1]

        page.set_viewport_size(PHONE)
        samples = operation.locator("[data-property-name=samples]")
        samples.get_by_role("button", name="Add").click()
        samples.locator("input[type=file]").last.set_input_files(file | {"buffer": npz(x=np.ones((11, 3), "f"))})
        operation.locator(".responses-wrapper select").first.select_option("application/json")
        with page.expect_response("**/optimize?*") as reply:
            operation.get_by_role("button", name="Execute").click()
        assert json.loads(reply.value.text())["validation"]["runs"][0]["shapes"] == {"x": [11, 3]}
        assert "<name>.data" in operation.locator("[data-param-name=external_data]").inner_text()
