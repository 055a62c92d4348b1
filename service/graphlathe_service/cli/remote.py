"""Running a job on a server in place of this process."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from graphlathe.errors import CannotConvert, GraphlatheError, InvalidOption, ValidationFailed
from graphlathe.options import CompareOptions, JoinOptions, Options, SplitOptions
from graphlathe.report import Report, ResultFile
from graphlathe.task import Task
from graphlathe_service.cli.display import printable

_ATTEMPTS = 8
_RETRIED = (429, 502, 503, 504)
_LONGEST_WAIT = 120
_LONGEST_POLL = 1.0
_ROUTES = {Options: "optimize", SplitOptions: "split", JoinOptions: "join"}


class _Retry(Exception):
    def __init__(self, cause: str, seconds: float | None = None) -> None:
        super().__init__(cause)
        self.seconds = seconds


def run_remotely(task: Task, server: str, comparing: CompareOptions | None) -> Report:
    """As `pipeline.run` does, this leaves the report's files in the task's folder."""
    if task.custom_op_library:
        raise InvalidOption("--custom-op-library does not work with --server")
    token = os.environ.get("GRAPHLATHE_TOKEN")
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), DownloadColumn()
    try:
        client = httpx.Client(
            base_url=server if "://" in server else f"http://{server}",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(300, connect=10),
        )
    except httpx.InvalidURL as error:
        raise InvalidOption(f"--server: {error}") from None
    with client, Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        remote = _Remote(client, bars)
        job = remote.patiently(lambda: remote.submit(task, comparing))
        try:
            report = remote.wait(job)
            for file in report.files:
                remote.patiently(partial(remote.download, job, file, task.folder))
        except BaseException:
            with suppress(httpx.HTTPError):
                client.delete(job, timeout=5)  # nobody is left to want its result
            raise
    return report.model_copy(update={"files": [f.model_copy(update={"url": None}) for f in report.files]})


class _Remote:
    def __init__(self, client: httpx.Client, bars: Progress) -> None:
        self.client, self.bars = client, bars

    def patiently(self, action: Callable[[], Any]) -> Any:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return action()
            except (httpx.UnsupportedProtocol, httpx.DecodingError) as error:
                raise GraphlatheError(f"{self.client.base_url}: {error}") from None
            except (_Retry, httpx.TransportError) as error:
                if attempt == _ATTEMPTS:
                    raise GraphlatheError(f"{self.client.base_url} failed {attempt} times: {error}") from None
                seconds = min(getattr(error, "seconds", None) or 2**attempt / 8, _LONGEST_WAIT)
                self.bars.console.print(
                    f"{printable(str(error))}; trying again in {seconds:g} s", markup=False, soft_wrap=True
                )
                time.sleep(seconds)
        raise AssertionError

    @contextmanager
    def bar(self, label: str, total: int | None) -> Iterator[Any]:
        identifier = self.bars.add_task(escape(printable(label)), total=total)
        try:
            yield identifier
        finally:
            self.bars.remove_task(identifier)

    def submit(self, task: Task, comparing: CompareOptions | None) -> str:
        uploads = [("model", task.source.name, task.source), *_sample_uploads(task)]
        uploads += [("rules", path.name, path) for path in task.rules]
        uploads += [("data", location, task.source.parent / location) for location in _data_files(task.source)]
        if other := task.other:
            uploads += [
                ("other", other.name, other),
                *(("other_data", n, other.parent / n) for n in _data_files(other)),
            ]
        with ExitStack() as stack:
            files: list[Any] = [("options", (None, (comparing or task.options).model_dump_json(exclude_unset=True)))]
            files += [(part, (name, stack.enter_context(path.open("rb")))) for part, name, path in uploads]
            route = "compare" if comparing else _ROUTES[type(task.options)]
            request = self.client.build_request("POST", route, files=files, headers={"Prefer": "respond-async"})
            bar = stack.enter_context(self.bar("upload", int(request.headers["content-length"])))

            def counted(chunks: Any) -> Iterator[bytes]:
                for chunk in chunks:
                    self.bars.advance(bar, len(chunk))
                    yield chunk

            reply = self.client.post(route, content=counted(request.stream), headers=request.headers)
        return f"jobs/{_checked(reply)['id']}"

    def wait(self, job: str) -> Report:
        pause = 0.02
        with self.bar("queued", None) as bar:
            while (status := self.patiently(lambda: _checked(self.client.get(job))))["state"] in ("queued", "running"):
                self.bars.update(bar, description=escape(printable(status["progress"] or status["state"])))
                time.sleep(pause := min(pause * 1.3, _LONGEST_POLL))
        if status["report"] is None:
            raise _refusal(status["error"] or {})
        return Report.model_validate(status["report"])

    def download(self, job: str, file: ResultFile, folder: Path) -> None:
        if Path(file.name).name != file.name:
            raise GraphlatheError(f"the server names a file {file.name!r}, which is a path")
        digest = hashlib.sha256()
        with self.client.stream("GET", f"{job}/files/{quote(file.name, safe='')}") as reply:
            if not reply.is_success:
                reply.read()
                _checked(reply)
            with (folder / file.name).open("wb") as target, self.bar(file.name, file.bytes) as bar:
                for chunk in reply.iter_bytes(1 << 20):
                    digest.update(chunk)
                    self.bars.advance(bar, target.write(chunk))
        if digest.hexdigest() != file.sha256:
            raise _Retry(f"{file.name} arrived damaged")


def _sample_uploads(task: Task) -> Iterator[tuple[str, str, Path]]:
    """A folder goes up as a zip, and pictures take along the configuration that lies beside the model."""
    from graphlathe.formats.sample_files import config_beside, kind_of, pack_pictures

    for number, path in enumerate(task.samples):
        if path.is_dir():
            pack_pictures(path, packed := task.folder / f".{task.id} samples {number}", task.limits)
        yield "samples", task.label(path), packed if path.is_dir() else path
    has_pictures = any(kind_of(path, path.name) == "pictures" for path in task.samples)
    beside = config_beside(task.source.parent) if has_pictures else None
    for part, path in (({"preprocessor_config": beside} if beside else {}) | task.companions).items():
        yield part, path.name, path


def _data_files(source: Path) -> list[str]:
    """The external data that a model refers to. Whatever is wrong with the model is for the server to say."""
    from graphlathe.formats.skeleton import scan

    try:
        return scan(source).data_locations()
    except GraphlatheError:
        return []


def _checked(reply: httpx.Response) -> Any:
    try:
        body = reply.json()
    except ValueError:
        body = None
    problem = body if isinstance(body, dict) else {"detail": f"{reply.url} answered {reply.status_code}, and no JSON"}
    if reply.status_code in _RETRIED:
        wait = reply.headers.get("retry-after", "")
        raise _Retry(str(problem.get("detail")), float(wait) if wait.isdecimal() else None)
    if not reply.is_success or problem is not body:
        raise _refusal(problem)
    return body


def _refusal(problem: dict[str, Any]) -> GraphlatheError:
    detail = str(problem.get("detail", "the job ended without a result"))
    if problem.get("report"):
        return ValidationFailed(detail, Report.model_validate(problem["report"]))
    if problem.get("is_about_the_model"):
        return CannotConvert(detail)
    return (InvalidOption if str(problem.get("type")).endswith(InvalidOption.kind) else GraphlatheError)(detail)
