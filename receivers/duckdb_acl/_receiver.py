"""The `duckdb_acl` receiver: a poller and a bootstrap for each node, and one policy reader."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import ClassVar

from acl_lineage_pipeline._net.oidc import ClientCredentials
from acl_lineage_pipeline.component import Check, Context, Intake, Receiver
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.http import Keys, read_secret_file

from ._bootstrap import Bootstrap, summary
from ._config import DuckdbAclConfig, NodeAuthConfig
from ._doctor import examine
from ._losses import Losses
from ._node import Node
from ._policy import PolicyReader
from ._poller import Poller
from ._saving import CursorSaver, InventorySaver, restore, restore_inventory
from ._sessions import FlightDriver, FlightSession, HostSession, Session
from ._versions import PolicyLedger

_TOKEN_TTL = 60.0
_LAST_LOOK = 0.4  # seconds that a stop spends on the facts still in the ring
_LINGER = 5.0  # seconds past its next look for which a session waits to be used


class DuckdbAclReceiver(Receiver[DuckdbAclConfig]):
    """Reads the facts and the policy of duckdb-acl nodes, over Flight SQL or in process."""

    Config: ClassVar[type] = DuckdbAclConfig

    def __init__(self, config: DuckdbAclConfig, context: Context, intake: Intake) -> None:
        super().__init__(config, context, intake)
        self._nodes: list[tuple[Poller, Bootstrap]] = []
        self._sessions: dict[str, Callable[[], Session]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._savers: list[CursorSaver | InventorySaver] = []
        self._saving: list[asyncio.Task[None]] = []
        self._policy: PolicyReader | None = None
        self._ledger = PolicyLedger(context.limits.max_definitions)
        self._oidc: ClientCredentials | None = None

    async def start(self) -> None:
        self.context.counters.update(lost_ring=0, lost_node=0, restart_gaps=0, retired=0)
        self._sessions = self._routes()
        if self.config.policy:
            self._policy = await self._policy_reader()
            self._tasks.append(
                asyncio.create_task(self._policy.run(after_first_poll=self.config.facts))
            )
        for name, open_session in self._sessions.items() if self.config.facts else ():
            await self._attach(name, open_session)
        self._saving += (asyncio.create_task(saver.run()) for saver in self._savers)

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
        await _cancel(self._saving)
        await asyncio.gather(*(poller.settle() for poller, _ in self._nodes))
        await asyncio.gather(*(saver.save() for saver in self._savers))
        await asyncio.gather(*(part.node.session.close() for pair in self._nodes for part in pair))
        if self._oidc:
            await self._oidc.close()

    def status(self) -> Mapping[str, object]:
        pollers = [poller for poller, _ in self._nodes]
        return {
            "bootstrap": summary([(poller.name, poller.progress.bootstrap) for poller in pollers]),
            "policy": self._policy.status if self._policy else None,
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
        """Read the nodes' facts so far, and their policy. A failure shows in the status."""
        await self._flush_facts()
        if self._tasks and self._policy:
            await self._policy.read()

    async def _flush_facts(self) -> None:
        if self._tasks:
            flushes = [each.flush(Node(self._sessions[each.name]())) for each, _ in self._nodes]
            await asyncio.gather(*flushes, return_exceptions=True)

    def new_backend(self) -> bool:
        if self._policy:
            self._policy.send_all_again()
        for _, bootstrap in self._nodes if self.config.bootstrap else ():
            bootstrap.request()
        return self.config.facts

    async def resend(self) -> str | None:
        if not self._tasks:
            return None
        if self._policy:
            self._policy.send_all_again()
        outcomes = await asyncio.gather(*(bootstrap.ask() for _, bootstrap in self._nodes))
        return summary([*zip((poller.name for poller, _ in self._nodes), outcomes, strict=True)])

    async def check(self) -> Sequence[Check]:
        try:
            routes = self._routes()
            findings = await asyncio.gather(
                *(
                    examine(name, Node(open_session()), self.config)
                    for name, open_session in routes.items()
                )
            )
        except ConfigError as error:
            return [Check("setup", False, str(error))]
        finally:
            if self._oidc and not self._tasks:
                await self._oidc.close()
        return [check for checks in findings for check in checks]

    async def _forget(self, matches: Callable[[str, str], bool]) -> None:
        for saver in self._savers:
            if isinstance(saver, InventorySaver):
                await saver.forget(matches)

    def _routes(self) -> dict[str, Callable[[], Session]]:
        """Return, by each node's name, a function that opens a session on it."""
        config = self.config
        if config.auth:
            driver = FlightDriver(config.tls, config.timeout, config.longest_pause + _LINGER)
            tokens = self._tokens(config.auth)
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
        """Return the source of bearer tokens that `auth` names."""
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
        """Start one node's poller and bootstrap, from its stored progress if there is any."""
        config, context = self.config, self.context
        progress = context.memory.get(name)
        if progress is None:
            progress = await restore(name, context)
            context.memory[name] = progress
        self._ledger.inventories.append(progress.inventory)
        poller = Poller(
            name=name,
            node=Node(open_session()),
            progress=progress,
            losses=Losses(name, progress, context, self.intake),
            ledger=self._ledger,
            config=config,
            context=context,
            intake=self.intake,
        )
        bootstrap = Bootstrap(
            node=Node(open_session()), poller=poller, flush_cluster=self._flush_cluster
        )

        def on_look() -> None:
            bootstrap.check_policy()
            if self._policy:
                self._policy.note_version(name, poller.policy)

        poller.on_loss, poller.on_look = bootstrap.heal, on_look
        if config.bootstrap:
            poller.on_restart = bootstrap.request
            if progress.resend_owed or progress.bootstrap is None:
                bootstrap.request()
        elif progress.resend_owed:
            progress.bootstrap, progress.resend_owed = None, False
        self._nodes.append((poller, bootstrap))
        work = (poller.run(), bootstrap.run(), bootstrap.watch_policy())
        self._tasks += map(asyncio.create_task, work)
        if state := context.state:
            on_error = partial(setattr, poller, "last_error")
            self._savers += [
                CursorSaver(state, f"cursor {name}", progress, on_error),
                InventorySaver(
                    state, f"inventory {name}", progress.inventory, self.intake, on_error
                ),
            ]

    async def _policy_reader(self) -> PolicyReader:
        context, key = self.context, "inventory policy"
        if key not in context.memory:
            context.memory[key] = await restore_inventory(key, context)
        sent = context.memory[key]
        if context.state:
            self._savers.append(
                InventorySaver(context.state, key, sent, self.intake, context.logger.warning)
            )
        return PolicyReader(
            sessions=self._sessions,
            sent=sent,
            interval=self.config.policy_interval,
            context=context,
            intake=self.intake,
        )

    async def _flush_cluster(self) -> None:
        """Read every node's facts so far, but wait no longer than `timeout` for one that hangs."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.config.timeout):
                await self._flush_facts()


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    ending = [*tasks]
    tasks.clear()
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)
