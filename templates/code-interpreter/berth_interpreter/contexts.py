"""A context is a language, a directory, and a kernel that is started when needed. Its cells run in turn."""

import asyncio
import dataclasses
import os
import uuid
from collections.abc import Callable
from pathlib import Path

from . import lines
from .client import KernelClient, Replies, is_idle
from .launcher import Launcher

CONTEXTS_MAX = 32
INTERRUPT_INTERVAL = 5
LANGUAGES = ("python", "javascript", "typescript", "bash")
ALIASES = {"js": "javascript", "ts": "typescript"}
UNSUPPORTED = {"r": "R", "java": "Java"}


class Refusal(Exception):
    """A request that cannot be served, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def language_named(name: str | None) -> str:
    language = (name or "python").strip().lower()
    language = ALIASES.get(language, language)
    if language in LANGUAGES:
        return language
    problem = (
        f"{UNSUPPORTED[language]} is not supported by Berth" if language in UNSUPPORTED else f'"{name}" is unknown'
    )
    raise Refusal(400, f"The language {problem}; use one of {', '.join(LANGUAGES)}")


@dataclasses.dataclass
class Cell:
    code: str
    env: dict[str, str]
    sandbox_env: dict[str, str]
    emit: Callable[[lines.Line], None]
    abandoned: asyncio.Event
    """Set when its client has gone."""


class Context:
    def __init__(self, launcher: Launcher, language: str, cwd: Path) -> None:
        self.id, self.language, self.cwd = str(uuid.uuid4()), language, cwd
        self._launcher = launcher
        self._kernel: KernelClient | None = None
        self._turn = asyncio.Lock()
        self._is_removed = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": str(self.cwd)}

    async def start(self) -> KernelClient:
        if self._is_removed:
            raise Refusal(404, f"Context {self.id} was removed")
        if not (self._kernel and self._kernel.is_alive):
            if not os.path.isdir(self.cwd):
                raise Refusal(400, f"The context's cwd, {self.cwd}, is not a directory")
            try:
                self._kernel = KernelClient(self._launcher, self.language, str(self.cwd))
            except OSError as error:
                raise Refusal(500, f"Cannot start a {self.language} kernel: {error}") from error
        kernel = self._kernel
        await kernel.wait_until_ready()
        if not kernel.is_alive:
            raise Refusal(500, f"The {self.language} kernel ended as it started")
        return kernel

    def stop(self) -> None:
        if self._kernel:
            self._kernel.close()

    def remove(self) -> None:
        self._is_removed = True
        self.stop()

    async def run(self, cell: Cell) -> None:
        """Returns when the kernel is free again, even if the cell was abandoned long before."""
        async with self._turn:
            kernel = await self.start()
            if cell.abandoned.is_set():
                return
            begun = asyncio.Event()
            interrupter = asyncio.create_task(_interrupt_when_abandoned(kernel, cell, begun))
            try:
                await _relay(kernel.execute(cell.code, {"env": cell.env, "sandbox_env": cell.sandbox_env}), cell, begun)
            finally:
                interrupter.cancel()


async def _relay(replies: Replies, cell: Cell, begun: asyncio.Event) -> None:
    while message := await replies.get():
        if is_idle(message):
            return
        if message["msg_type"] == "execute_input":
            begun.set()
        if not cell.abandoned.is_set() and (line := lines.of_message(message)):
            cell.emit(line)
    reason = "The kernel exited, ran out of memory, or its context was restarted or removed. Its variables are gone."
    cell.emit(lines.error("KernelDied", reason))


async def _interrupt_when_abandoned(kernel: KernelClient, cell: Cell, begun: asyncio.Event) -> None:
    await cell.abandoned.wait()
    await begun.wait()
    while True:
        kernel.interrupt()
        await asyncio.sleep(INTERRUPT_INTERVAL)


class Contexts:
    def __init__(self, launcher: Launcher, home: Path) -> None:
        self._launcher, self._home = launcher, home
        self._all: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}

    def describe(self) -> list[dict[str, str]]:
        return [context.describe() for context in self._all.values()]

    def get(self, context_id: str) -> Context:
        if context_id not in self._all:
            raise Refusal(404, f"Context {context_id} not found")
        return self._all[context_id]

    def default(self, language: str) -> Context:
        context = self._defaults.get(language)
        if not context or context.id not in self._all:
            context = self._defaults[language] = Context(self._launcher, language, self._home)
            self._all[context.id] = context
        return context

    async def create(self, language: str, cwd: str | None) -> Context:
        if len(self._all) >= CONTEXTS_MAX:
            raise Refusal(429, f"A sandbox can have at most {CONTEXTS_MAX} contexts; remove one first")
        context = Context(self._launcher, language, self._home / (cwd or ""))
        self._all[context.id] = context
        try:
            await context.start()
        except Refusal:
            self._all.pop(context.id, None)
            raise
        return context

    def remove(self, context_id: str) -> None:
        self.get(context_id).remove()
        del self._all[context_id]
