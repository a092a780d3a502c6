import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import ClassVar

from acl_lineage_pipeline.component import Check, Context, Intake, Receiver, State
from acl_lineage_pipeline.errors import Busy, ConfigError
from acl_lineage_pipeline.http import Keys, read_secret_file
from acl_lineage_pipeline.oidc import ClientCredentials

from ._bootstrap import Bootstrap, summary
from ._config import DuckdbAclConfig, NodeAuthConfig
from ._cursor import Cursor
from ._doctor import examine
from ._node import Node
from ._poller import Poller
from ._progress import Progress
from ._sessions import FlightDriver, FlightSession, HostSession, Session

_TOKEN_TTL = 60.0
_LAST_LOOK = 0.4  # seconds that a stop spends on the facts still in the ring
_SAVE_RETRY = 1.0


class DuckdbAclReceiver(Receiver[DuckdbAclConfig]):
    """Polls the lineage ring of duckdb-acl nodes, over Flight SQL or in process."""

    Config: ClassVar[type] = DuckdbAclConfig

    def __init__(self, config: DuckdbAclConfig, context: Context, intake: Intake) -> None:
        super().__init__(config, context, intake)
        self._nodes: list[tuple[Poller, Bootstrap]] = []
        self._sessions: dict[str, Callable[[], Session]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._savers: list[asyncio.Task[None]] = []
        self._oidc: ClientCredentials | None = None

    async def start(self) -> None:
        self.context.counters.update(lost_ring=0, lost_node=0, restart_gaps=0)
        self._sessions = self._routes()
        for name, open_session in self._sessions.items():
            await self._attach(name, open_session)

    async def stop(self) -> None:
        if not self._tasks:
            return
        last_looks = [poller.catch_up() for poller, _ in self._nodes if poller.connected]
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_LOOK):
                    await asyncio.gather(*last_looks, return_exceptions=True)
        finally:
            await _cancel(self._tasks)

    async def shutdown(self) -> None:
        await _cancel(self._tasks)
        await _cancel(self._savers)
        await asyncio.gather(*(poller.settle() for poller, _ in self._nodes))
        if state := self.context.state:
            await asyncio.gather(*(self._save(state, poller) for poller, _ in self._nodes))
        await asyncio.gather(*(part.node.session.close() for pair in self._nodes for part in pair))
        if self._oidc:
            await self._oidc.close()

    def status(self) -> Mapping[str, object]:
        pollers = [poller for poller, _ in self._nodes]
        return {
            "bootstrap": summary([(poller.name, poller.progress.bootstrap) for poller in pollers]),
            "nodes": {
                poller.name: {
                    "connected": poller.connected,
                    "ring_size": poller.ring_size,
                    "lost_ring": poller.progress.lost_ring,
                    "before_start": poller.progress.before_start,
                    "last_gap": poller.progress.last_gap,
                    "bootstrap": poller.progress.bootstrap,
                    "last_error": poller.last_error,
                }
                for poller in pollers
            },
        }

    async def flush(self) -> None:
        """Read what the nodes have made so far. One that cannot be read shows in the status."""
        if self._tasks:
            flushes = [each.flush(Node(self._sessions[each.name]())) for each, _ in self._nodes]
            await asyncio.gather(*flushes, return_exceptions=True)

    def new_backend(self) -> bool:
        if self.config.bootstrap:
            for _, bootstrap in self._nodes:
                bootstrap.request()
        return True

    async def resend(self) -> str | None:
        if not self._tasks:
            return None
        outcomes = await asyncio.gather(*(bootstrap.ask() for _, bootstrap in self._nodes))
        return summary([*zip((poller.name for poller, _ in self._nodes), outcomes, strict=True)])

    async def check(self) -> Sequence[Check]:
        try:
            routes = self._routes()
            findings = await asyncio.gather(
                *(examine(name, Node(open_session())) for name, open_session in routes.items())
            )
        except ConfigError as error:
            return [Check("setup", False, str(error))]
        finally:
            if self._oidc and not self._tasks:
                await self._oidc.close()
        return [check for checks in findings for check in checks]

    def _routes(self) -> dict[str, Callable[[], Session]]:
        """For each node, by name, the call that opens a session on it."""
        config = self.config
        if config.auth:
            driver, tokens = FlightDriver(config.tls, config.timeout), self._tokens(config.auth)
            return {url: partial(FlightSession, driver, url, tokens) for url in config.endpoints}
        name = config.connection or ""
        connection = self.context.objects.get(name)
        if not callable(getattr(connection, "cursor", None)):
            raise ConfigError(
                f"`connection: {name}` works only inside a host that passes its DuckDB "
                f"connection to the Pipeline as objects={{{name!r}: connection}}"
            )
        return {name: partial(HostSession, connection)}

    def _tokens(self, auth: NodeAuthConfig) -> Keys:
        if auth.oidc:
            if self._oidc is None:
                self._oidc = ClientCredentials(auth.oidc, self.config.tls, self.config.timeout)
            self._oidc.open()
            return self._oidc

        async def read() -> str:
            if auth.token_file:
                return read_secret_file(auth.token_file)
            return os.environ.get(auth.token_env or "", "")

        return Keys("auth.token_file" if auth.token_file else "auth.token_env", read, _TOKEN_TTL)

    async def _attach(self, name: str, open_session: Callable[[], Session]) -> None:
        config, context = self.config, self.context
        progress = context.memory.get(name)
        if progress is None:
            progress = Progress(await self._stored_cursor(name))
            context.memory[name] = progress
        poller = Poller(
            name=name,
            node=Node(open_session()),
            progress=progress,
            context=context,
            intake=self.intake,
            interval=config.poll_interval,
        )
        bootstrap = Bootstrap(
            node=Node(open_session()), poller=poller, config=config, logger=context.logger
        )
        poller.on_loss = bootstrap.heal
        if config.bootstrap:
            poller.on_restart = bootstrap.request
            if progress.resend_owed or progress.bootstrap is None:
                bootstrap.request()
        elif progress.resend_owed:
            progress.bootstrap, progress.resend_owed = None, False
        self._nodes.append((poller, bootstrap))
        self._tasks += map(asyncio.create_task, (poller.run(), bootstrap.run()))
        if context.state:
            self._savers.append(asyncio.create_task(self._keep_saving(context.state, poller)))

    async def _stored_cursor(self, name: str) -> Cursor:
        stored = self.context.state and await self.context.state.get(f"cursor {name}")
        try:
            return Cursor.loads(stored) if stored else Cursor()
        except ValueError as error:
            self.context.logger.warning(
                "the stored cursor of %s is unusable, so its whole ring is read: %s", name, error
            )
            return Cursor()

    async def _keep_saving(self, state: State, poller: Poller) -> None:
        while True:
            poller.progress.moved.clear()
            if await self._save(state, poller):
                await poller.progress.moved.wait()
            else:
                await asyncio.sleep(_SAVE_RETRY)

    async def _save(self, state: State, poller: Poller) -> bool:
        progress, cursor = poller.progress, poller.progress.unsaved
        if cursor is None:
            return True
        try:
            await state.put(f"cursor {poller.name}", cursor.dumps().encode())
        except Busy as error:
            poller.last_error = f"the cursor cannot be stored: {error}"
            return False
        if progress.unsaved is cursor:
            progress.unsaved = None
        return True


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    ending = [*tasks]
    tasks.clear()
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)
