"""What a browser gets: the page, the graph viewer and Swagger UI. None of them asks another host for anything."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader, Template

from graphlathe_service import html_report
from graphlathe_service.web.accept import prefers_html
from graphlathe_service.web.addressing import address
from graphlathe_service.web.page.choices import RUNTIMES, TASKS, field_sets

_HERE = Path(__file__).parent
_POLICY = "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'self'; form-action 'none'; base-uri 'none'"
_HEADERS = {**html_report.HTML_HEADERS, "Content-Security-Policy": _POLICY, "Cache-Control": "no-store"}

router = APIRouter(include_in_schema=False)


def install(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/assets/netron", StaticFiles(directory=_netron_folder()))
    app.mount("/assets", StaticFiles(directory=_HERE / "assets"))


def _netron_folder() -> Path:
    spec = find_spec("netron")
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _template() -> Template:
    return Environment(loader=FileSystemLoader(_HERE), autoescape=True, trim_blocks=True).get_template("index.html")


@router.get("/")
async def home(request: Request) -> Response:
    if not prefers_html(request.headers.get("accept", "")):
        return RedirectResponse(address("/docs") if address("") else "docs", headers={"Vary": "Accept"})
    page = _template().render(
        root=address(""),
        tasks=TASKS,
        runtimes=RUNTIMES,
        field_sets=field_sets(),
        needs_token=getattr(request.state, "needs_token", None),
    )
    return HTMLResponse(page, headers={**_HEADERS, "Vary": "Accept"})


@router.get("/assets/theme.css")
async def theme() -> Response:
    return FileResponse(Path(html_report.__file__).with_name("theme.css"))


@router.get("/assets/netron/index.html")
def viewer() -> Response:
    """Netron's own page, with our script and style after its first script."""
    page = (_netron_folder() / "index.html").read_text("utf-8")
    ours = '<script src="../viewer.js"></script><link rel="stylesheet" href="../marks.css">'
    page = re.sub("(?<=</script>)", ours, page, count=1)
    return HTMLResponse(
        page, headers=_HEADERS | {"Content-Security-Policy": f"{_POLICY}; style-src 'self' 'unsafe-inline'"}
    )


@router.get("/docs")
async def swagger_ui() -> Response:
    return get_swagger_ui_html(
        openapi_url=address("/openapi.json"),
        title="Graphlathe - Swagger UI",
        swagger_js_url=address("/docs/assets/swagger-ui-bundle.js"),
        swagger_css_url=address("/assets/swagger.css"),
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
