"""The page, the report and Swagger UI in a real browser."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from graphs import model, parse
from service.browser import visiting
from service.harness import on_both_back_ends, problem, serve
from service.models import REDUCIBLE, endless, npz, op_types, with_weights

TOKEN = "open-sesame"
HTML = "<img src=x onerror=alert(1)>"
LAYERS = model("Tanh(Sin(x @ rand(64, 64) * 3.0) @ (rand(64, 64) / 8))", x="float[N,64]").SerializeToString()
DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.querySelector("#drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def home_of(server):
    return f"{server.http.base_url}".rstrip("/") + "/"


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("locked"), token=TOKEN) as server:
        yield server


@pytest.fixture(
    params=[(1280, "light", False), (390, "dark", True), (1280, "dark", True), (390, "light", False)], ids=str
)
def visit(request, chromium):
    """At desktop and phone widths, with and without a token."""
    width, scheme, has_token = request.param
    server = request.getfixturevalue("locked" if has_token else "embedded")
    with visiting(chromium, home_of(server), width, scheme) as visit:
        if has_token:
            visit.assert_accessible()
            visit.page.get_by_label("Token").fill(TOKEN)
            visit.page.keyboard.press("Enter")
        expect(visit.page.locator("#request")).to_be_visible()
        yield visit
    assert not any(TOKEN in text for text in (*visit.addresses, (server.data_dir.parent / "server.log").read_text()))


@pytest.mark.chromium
def test_every_task_of_the_page(visit):
    page, random = visit.page, np.random.default_rng(0)
    outcome, viewer = page.locator("#outcome"), page.frame_locator("iframe")

    dropped = [(f"day {n}.npz", npz(x=random.standard_normal((8, 64), "f"))) for n in (1, 2)] + [("net.onnx", LAYERS)]
    page.evaluate(DROP, [[name, list(content)] for name, content in dropped])
    page.get_by_label("precision", exact=True).first.select_option("int8")
    page.locator("#optimize-measure").check()
    page.locator("#optimize-options summary").click()
    visit.run("Optimize")
    expect(outcome).to_contain_text("Result for net.onnx")
    page.reload()
    for text in ("Ops", "Size", "Validationpassed", "Speed", "Error"):
        expect(outcome.locator(".cards")).to_contain_text(text)
    expect(viewer.locator("#origin")).to_contain_text("MatMulInteger")
    page.get_by_role("button", name="Graph: before").click()
    expect(viewer.locator("#origin")).to_contain_text("Sin")
    expect(viewer.locator("#origin")).not_to_contain_text("MatMulInteger")
    visit.assert_accessible()
    name, content = visit.download(page.get_by_role("link", name="Download"))
    assert (name, "MatMulInteger" in op_types(content)) == ("model.onnx", True)

    page.get_by_role("link", name="Open the report").click()
    for text in ("net.onnx", 'precision="int8"', "day 2.npz", "Time by op type", "Error by layer", "computes in int8"):
        expect(page.locator("main")).to_contain_text(text)
    visit.assert_accessible()
    page.get_by_role("link", name="See the graphs").click()

    visit.run("Inspect", model=("a.onnx", REDUCIBLE))
    expect(outcome).to_contain_text("Input x: float[N, 3]")
    visit.run("Compare", other=("b.onnx", model("Abs(x)").SerializeToString()))
    expect(outcome).to_contain_text("their outputs differ")
    page.get_by_role("radio", name="Split").check()
    page.get_by_label("parts", exact=True).fill("t\ny")
    visit.run("Split")
    expect(page.get_by_role("button", name="Graph: part 2")).to_be_visible()
    page.get_by_role("link", name="Open the report").click()
    expect(page.locator("main")).to_contain_text("Outputs: t")
    page.go_back()

    visit.run("Optimize", model=("a.onnx", REDUCIBLE), samples=("monday.npz", b""))
    expect(page.get_by_role("alert")).to_contain_text("'monday.npz' is empty")
    page.locator("#samples").set_input_files([])
    visit.run("Optimize", model=("endless.onnx", endless()))
    expect(page.get_by_role("status")).to_contain_text("running: validate")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("status")).to_have_text("The job was cancelled.")


@pytest.mark.chromium
def test_names_that_are_html_stay_text(server, chromium):
    proto = parse("(float[N] x) => (float[N] y) {t = Identity(x) y = Relu(t)}")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = proto.graph.node[1].name = HTML
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HTML
    with visiting(chromium, home_of(server)) as visit:
        page, viewer = visit.page, visit.page.frame_locator("iframe")
        visit.run("Optimize", model=(f"{HTML}.onnx", proto.SerializeToString()))
        expect(page.locator("#outcome h2")).to_have_text(f"Result for {HTML}.onnx")
        expect(viewer.locator("#origin")).to_contain_text("<img src=x")
        viewer.locator(".graph-node", has_text="Relu").click()
        expect(viewer.locator("#sidebar")).to_contain_text(HTML)
        viewer.locator("#sidebar [class*=expander]").first.click()
        assert (page.locator("img").count(), viewer.locator("img").count()) == (0, 0)
        page.get_by_role("link", name="Open the report").click()
        expect(page.locator("main")).to_contain_text(f"{HTML} [")
        assert page.locator("img").count() == 0


@pytest.mark.chromium
def test_the_lines_for_a_pipeline_do_what_the_page_would(server, chromium, tmp_path):
    name = "it's, odd.onnx"
    (tmp_path / name).write_bytes(REDUCIBLE)
    with visiting(chromium, home_of(server)) as visit:
        visit.page.locator("#model").set_input_files(tmp_path / name)
        visit.page.locator("#optimize-input_shapes").fill("x:5,3")
        lines = [visit.page.locator(selector).text_content() for selector in ("#curl", "#command-line")]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "NO_PROXY": "*",
    }
    for line in lines:
        subprocess.run(line, shell=True, cwd=tmp_path, env=environment, check=True, capture_output=True)
        assert onnx.load(tmp_path / "optimized.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 5
        (tmp_path / "optimized.onnx").unlink()


@pytest.mark.chromium
def test_a_report_asks_for_the_token_and_errors_are_pages(locked, chromium):
    job = locked.optimize(REDUCIBLE, headers={"Authorization": f"Bearer {TOKEN}"}).json()["id"]
    with visiting(chromium, home_of(locked), 390) as visit:
        page = visit.page
        assert page.goto(f"{home_of(locked)}jobs/{job}").status == 401
        visit.assert_accessible()
        page.get_by_role("link", name="Enter the token").click()
        page.wait_for_load_state()
        for token, shown in (("wrong", "The token is wrong"), (TOKEN, "Validationpassed")):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(shown)
        page.get_by_text("More options").first.click()
        page.locator("#optimize-skip").fill("fuse_gleu")
        visit.run("Optimize", model=("a.onnx", REDUCIBLE))
        expect(page.get_by_role("alert")).to_contain_text("did you mean 'fuse_gelu'")
        assert page.goto(f"{home_of(locked)}jobs/{'0' * 32}").status == 404
        expect(page.locator("main")).to_contain_text("there is no job")
        expect(page.get_by_role("link", name="Go to the page")).to_be_visible()
        visit.errors[:] = [error for error in visit.errors if "the server responded with a status of 40" not in error]


def test_the_cookie_alone_only_reads(locked):
    cookie = locked.http.post("/session", headers={"Authorization": f"Bearer {TOKEN}"}).headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, TOKEN in cookie) == (True, True, False)
    assert locked.http.get("/version").status_code == 200
    problem(locked.optimize(REDUCIBLE), 401, "unauthorized")
    locked.http.cookies.clear()
    problem(locked.http.post("/session"), 401, "unauthorized")


@on_both_back_ends
def test_graphs_have_no_weights_and_outlive_the_cache(server):
    content, _ = with_weights(rows=2000)
    for cache_use in ("miss", "hit"):
        reply = server.optimize(content, graphs=True)
        graphs = server.job(reply.json()["id"])["graphs"]
        assert (reply.headers["x-cache"], list(graphs), len(reply.json()["files"])) == (
            cache_use,
            ["before", "after"],
            1,
        )
        for outline in (server.http.get(url).content for url in graphs.values()):
            assert (len(outline) < 1000, onnx.load_from_string(outline).graph.initializer[0].dims) == (
                True,
                [2000, 256],
            )


@pytest.mark.chromium
def test_swagger_ui_has_the_file_first_and_works_after_a_reset(server, chromium):
    """Swagger UI takes seconds for each step, so one visit takes turns between desktop and phone widths."""
    desktop, phone = ({"width": width, "height": 850} for width in (1280, 390))
    with visiting(chromium, home_of(server), phone["width"]) as visit:
        page = visit.page
        page.get_by_role("link", name="HTTP API").click()
        operation = page.locator("#operations-Models-optimize")
        operation.locator(".opblock-summary-control").click()
        field = operation.locator("[data-property-name=model] input[type=file]")
        file = {"name": "in.onnx", "mimeType": "", "buffer": REDUCIBLE}
        field.set_input_files(file)
        for size in (desktop, phone):
            page.set_viewport_size(size)
            assert field.bounding_box()["y"] - operation.bounding_box()["y"] < 500
        operation.get_by_role("button", name="Reset").click()
        turns = (("onnx", "model.onnx", desktop), ("flat", "model.json", phone), ("text", "model.onnxtxt", desktop))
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

        page.set_viewport_size(phone)
        samples = operation.locator("[data-property-name=samples]")
        samples.get_by_role("button", name="Add").click()
        samples.locator("input[type=file]").last.set_input_files(file | {"buffer": npz(x=np.ones((11, 3), "f"))})
        operation.locator(".responses-wrapper select").first.select_option("application/json")
        with page.expect_response("**/optimize?*") as reply:
            operation.get_by_role("button", name="Execute").click()
        assert json.loads(reply.value.text())["validation"]["runs"][0]["shapes"] == {"x": [11, 3]}
        assert "<name>.data" in operation.locator("[data-param-name=external_data]").inner_text()
