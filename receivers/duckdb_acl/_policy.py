"""Keeps the pipeline in step with the nodes' policy, by reading it and sending what has changed."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import attrs
import msgspec

from acl_lineage_pipeline._model.digests import digest
from acl_lineage_pipeline._model.policy_facts import removal_fact
from acl_lineage_pipeline.component import Context, Intake, in_thread
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.facts import Fact

from ._inventory import Entry, Inventory, Key
from ._platform import GRANTS_TO_MAKE, Listing, Platform
from ._rules import CatalogPolicy, roles_in
from ._sessions import NodeError, NoRightsError, NotReadyError, Session, SignInError

_REREAD_SECONDS = 600.0  # a source's columns can change while the policy's own rows do not
_RETRY_SECONDS = 5.0
_FACTS_AT_ONCE = 100


class _CatalogRead(NamedTuple):
    """A catalog's facts, and the digest of the bulk rows that they were made from."""

    digest: bytes
    expires: float
    facts: list[Fact]


async def read_catalog(
    platform: Platform, namespace: str, catalog: str, listing: Listing
) -> list[Fact]:
    """Ask for each role's effective rights in a catalog, and return its undated facts."""
    rights = {role: await platform.effective_rights(role, catalog) for role in roles_in(listing)}
    try:
        return await in_thread(
            lambda: [*CatalogPolicy(namespace, catalog, listing, rights).facts()]
        )
    except (ValueError, msgspec.DecodeError):  # their text could quote a mask
        raise NodeError(
            "a grant's capabilities, columns or masks have a form that we do not know"
        ) from None


def remedy(error: NodeError) -> str:
    """Return the grants to make, if missing ones may be why the policy cannot be read."""
    return GRANTS_TO_MAKE if isinstance(error, NoRightsError | SignInError) else ""


@attrs.define(kw_only=True, eq=False)
class PolicyReader:
    """Reads the policy at intervals and on request, from one node of each cluster."""

    sessions: Mapping[str, Callable[[], Session]]
    sent: Inventory
    """The names that the pipeline has a rule for. It is stored, so that their removal is seen."""
    interval: float
    context: Context
    intake: Intake
    status: dict[str, str | None] = attrs.Factory(lambda: {"state": "not read yet"})
    _digests: dict[Key, bytes] = attrs.Factory(dict)
    _catalogs: dict[tuple[str, str], _CatalogRead] = attrs.Factory(dict)
    _versions: dict[str, int | None] = attrs.Factory(dict)
    _wanted: asyncio.Event = attrs.Factory(asyncio.Event)
    _reading: asyncio.Lock = attrs.Factory(asyncio.Lock)
    _read_ns: int | None = None
    _has_moved: bool = False

    def note_version(self, node: str, version: int | None) -> None:
        """Read soon, if this is not the policy version that the node had at its last poll."""
        if node not in self._versions or self._versions[node] != version:
            self._has_moved |= node in self._versions
            self._versions[node] = version
            self._wanted.set()

    def send_all_again(self) -> None:
        """Read soon, and send every rule whether it has changed or not."""
        self._digests.clear()
        self._wanted.set()

    async def run(self, *, after_first_poll: bool) -> None:
        """Read until cancelled. The ring goes first, since its facts are older than the policy."""
        if after_first_poll:
            await self._wait(_RETRY_SECONDS)
        while True:
            self._wanted.clear()
            began = time.monotonic()
            is_read = await self.read()
            await asyncio.sleep(time.monotonic() - began)  # leave a busy node half of its time
            is_passing = not (is_read or self.status.get("fix"))
            await self._wait(_RETRY_SECONDS if is_passing else self.interval)

    async def _wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, self.interval)):
                await self._wanted.wait()

    async def read(self) -> bool:
        """Read the policy now, and return whether that worked. A failure changes no rule."""
        async with self._reading:
            has_moved, self._has_moved = self._has_moved, False
            namespaces: set[str] = set()
            failures: list[tuple[str, NodeError]] = []
            for name, open_session in self.sessions.items():
                session = open_session()
                try:
                    await self._read_node(Platform(session), namespaces, has_moved=has_moved)
                except NodeError as error:
                    failures.append((name, error))
                except Busy as error:
                    failures.append((name, NodeError(f"the pipeline takes no facts: {error}")))
                finally:
                    await session.close()
            # A node that is down may belong to a cluster that was read. One that refuses does not.
            refusals = [each for each in failures if not isinstance(each[1], NotReadyError)]
            known = {key.namespace for key in self._digests}
            if namespaces and namespaces >= known and not refusals:
                self.status, self._read_ns = {"state": "read"}, time.time_ns()
            elif failures:
                self._report(*(refusals or failures)[0], has_moved=has_moved)
            return self.status["state"] == "read"

    def _report(self, node: str, error: NodeError, *, has_moved: bool) -> None:
        status = {"state": "not read", "reason": f"{node}: {error}", "fix": remedy(error) or None}
        if status != self.status:
            self.context.logger.warning(
                "cannot read the policy of %s: %s. %s", node, error, remedy(error)
            )
        self.status = status
        if has_moved and self._read_ns:
            self.intake.missed(
                self._read_ns, time.time_ns(), "a change of the policy could not be read"
            )

    async def _read_node(self, platform: Platform, done: set[str], *, has_moved: bool) -> None:
        """Read one node's policy, asking for effective rights only where they may have changed."""
        namespace, _ = await platform.namespace_and_time()
        if namespace in done:  # the nodes of a cluster share their policy
            return
        catalogs = {key: read for key, read in self._catalogs.items() if key[0] != namespace}
        facts: list[Fact] = []
        listings = await platform.listings()
        digests = {(namespace, catalog): digest(listing) for catalog, listing in listings.items()}
        before = {key: read.digest for key, read in self._catalogs.items() if key[0] == namespace}
        is_unexplained = has_moved and digests == before
        for catalog, listing in listings.items():
            read, rows = self._catalogs.get((namespace, catalog)), digests[namespace, catalog]
            if not read or read.digest != rows or read.expires < time.monotonic() or is_unexplained:
                fresh = await read_catalog(platform, namespace, catalog, listing)
                read = _CatalogRead(rows, time.monotonic() + _REREAD_SECONDS, fresh)
            catalogs[namespace, catalog] = read
            facts += read.facts
        self._catalogs = catalogs
        # Dated last, so that a definition is newer only if this read cannot have seen it.
        _, time_ns = await platform.namespace_and_time()
        await self._send(namespace, facts, time_ns)
        done.add(namespace)

    async def _send(self, namespace: str, facts: list[Fact], time_ns: int) -> None:
        """Submit the rules that differ from those last sent, and a removal for each one gone."""
        digests = {_entry(fact).key: digest(fact.datasets) for fact in facts}
        changed = {key for key, content in digests.items() if self._digests.get(key) != content}
        # An alias's rule overrules older ones of the tables under it, so they go with it.
        renewed = {key.catalog for key in changed if key.name.endswith(".*")}
        due = [f for f in facts if (key := _entry(f).key) in changed or key.catalog in renewed]
        gone = {
            key: entry
            for key, entry in self.sent.entries.items()
            if key.namespace == namespace and key not in digests
        }
        for fact in due:
            self.sent.add(_entry(fact), self.context.limits.max_definitions)
        removals = [removal_fact(*entry) for entry in gone.values()]
        dated = [fact.replace(time_ns=time_ns) for fact in (*due, *removals)]
        for key in (*changed, *gone):  # so that a submission that fails is made again
            self._digests.pop(key, None)
        for start in range(0, len(dated), _FACTS_AT_ONCE):
            await self.intake.submit(dated[start : start + _FACTS_AT_ONCE])
        self.sent.retired(gone)
        self._digests |= {key: digests[key] for key in changed}


def _entry(fact: Fact) -> Entry:
    target = fact.datasets[0]
    return Entry(target.namespace, target.name, target.type)
