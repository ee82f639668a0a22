"""The HTTP routes. Berth has checked the caller before a request comes here. Errors are plain text."""

import asyncio
import base64
import json
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tornado import web
from tornado.http1connection import HTTP1Connection

from . import lines
from .contexts import Cell, Contexts, Refusal, language_named
from .launcher import Launcher

SANDBOX_ENV_HEADER = "Berth-Sandbox-Env"
"""The sandbox's variables, as JSON in base64. This process is older than the sandbox, so it did not inherit them."""

HEADERS_MAX = 1024 * 1024
BODY_MAX = 8 * 1024  # but for /execute, the only route that needs a token
CELL_MAX = 100 * 1024 * 1024
KEEPALIVE_INTERVAL = 5


def _parse_object(text: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"{what} is not JSON: {error}") from error
    if not isinstance(value, dict):
        raise Refusal(400, f"{what} must be a JSON object")
    return value


def _text(body: dict[str, Any], field: str) -> str | None:
    value = body.get(field)
    if value is not None and not isinstance(value, str):
        raise Refusal(400, f"{field} must be a string")
    try:
        (value or "").encode()
    except UnicodeEncodeError as error:
        raise Refusal(400, f"{field} is not valid Unicode: {error}") from error
    return value


def _variables(given: object, what: str) -> dict[str, str]:
    if not isinstance(given, dict | None):
        raise Refusal(400, f"{what} must be an object")
    variables = {}
    for name in given or {}:
        value = _text(given or {}, name)
        if not name or "=" in name or not name.isprintable() or value is None or "\0" in value:
            raise Refusal(400, f"{what}: {name!r} with that value cannot be an environment variable")
        variables[name] = value
    return variables


class Handler(web.RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def body(self) -> dict[str, Any]:
        return _parse_object(self.request.body, "The body")

    def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, Refusal):
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        _, error, _ = kwargs.get("exc_info", (None, None, None))
        if isinstance(error, Refusal):
            self.set_status(error.status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error or HTTPStatus(status_code).phrase))


class Health(Handler):
    def get(self) -> None:
        self.reply("OK")


class AllContexts(Handler):
    def get(self) -> None:
        self.reply(self.contexts.describe())

    async def post(self) -> None:
        body = self.body()
        context = await self.contexts.create(language_named(_text(body, "language")), _text(body, "cwd"))
        self.reply(context.describe())


class OneContext(Handler):
    def delete(self, context_id: str) -> None:
        self.contexts.remove(context_id)
        self.reply(None)


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        context = self.contexts.get(context_id)
        context.stop()
        await context.start()
        self.reply(None)


@web.stream_request_body
class Execute(Handler):
    def initialize(self, contexts: Contexts) -> None:
        super().initialize(contexts)
        self.pieces: list[bytes] = []
        self.abandoned = asyncio.Event()

    def prepare(self) -> None:
        assert isinstance(self.request.connection, HTTP1Connection)
        self.request.connection.set_max_body_size(CELL_MAX)

    def data_received(self, chunk: bytes) -> None:
        self.pieces.append(chunk)

    def body(self) -> dict[str, Any]:
        return _parse_object(b"".join(self.pieces), "The body")

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.abandoned.set()

    def emit(self, line: lines.Line) -> None:
        if not self.abandoned.is_set():
            self.write(lines.encode(line))
            self.flush()

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEPALIVE_INTERVAL)
            self.emit({"type": "keepalive"})

    def sandbox_env(self) -> dict[str, str]:
        try:
            text = base64.b64decode(self.request.headers.get(SANDBOX_ENV_HEADER, ""))
        except ValueError as error:
            raise Refusal(400, f"{SANDBOX_ENV_HEADER} is not base64") from error
        return _variables(_parse_object(text, SANDBOX_ENV_HEADER), SANDBOX_ENV_HEADER)

    async def post(self) -> None:
        body = self.body()
        code, context_id, language = _text(body, "code"), _text(body, "context_id"), _text(body, "language")
        if code is None:
            raise Refusal(400, "code is required")
        if context_id and language:
            raise Refusal(400, "Give only one of context_id and language")
        cell = Cell(code, _variables(body.get("env_vars"), "env_vars"), self.sandbox_env(), self.emit, self.abandoned)
        context = self.contexts.get(context_id) if context_id else self.contexts.default(language_named(language))

        self.set_header("Content-Type", "application/x-ndjson")
        keeper = asyncio.create_task(self.keep_alive())
        try:
            await context.run(cell)
        except Refusal as refusal:
            self.emit(lines.error("KernelUnavailable", str(refusal)))
        finally:
            keeper.cancel()
        self.emit({"type": "end_of_execution"})


ROUTES: dict[str, type[Handler]] = {
    "/health": Health,
    "/execute": Execute,
    "/contexts": AllContexts,
    "/contexts/([^/]+)": OneContext,
    "/contexts/([^/]+)/restart": Restart,
}


async def _serve(launcher: Launcher, port: int, home: Path) -> None:
    contexts = Contexts(launcher, home)
    await contexts.default("python").start()
    # Listed, but not started: Node would carry one state of its random numbers into every sandbox.
    contexts.default("javascript")
    routes = [web.url(path, handler, {"contexts": contexts}) for path, handler in ROUTES.items()]
    application = web.Application([*routes], log_function=lambda _: None)
    application.listen(port, "0.0.0.0", max_header_size=HEADERS_MAX, max_body_size=BODY_MAX)
    await asyncio.Event().wait()


def run(launcher: Launcher, port: int, home: Path) -> None:
    asyncio.run(_serve(launcher, port, home))
