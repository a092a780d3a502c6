"""The exporter that writes the embedded catalog, and watches it for exposures."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import attrs
import msgspec

from acl_lineage_pipeline import _sync
from acl_lineage_pipeline._model import Key, StateView
from acl_lineage_pipeline._sync import Difference, Update
from acl_lineage_pipeline._text import first_line, printable
from acl_lineage_pipeline.catalog import CatalogWriter, ExposureReport
from acl_lineage_pipeline.component import Check, Context
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.facts import Dataset
from acl_lineage_pipeline.settings import Duration, ExporterConfig, setting

from ._notifier import Notifier, NotifyConfig

_MOST_FINDINGS_LOGGED = 20
_SEEN_KEY = "seen"


class _Seen(msgspec.Struct):
    path: str
    revision: int
    version: int = 1


@attrs.frozen(kw_only=True)
class CatalogConfig(ExporterConfig):
    """The settings of a `catalog` exporter."""

    path: str = setting(
        doc="The SQLite file; made if missing.", validator=attrs.validators.min_len(1)
    )
    max_history: int = setting(
        10_000, doc="Runs remembered, and as many reading jobs and dropped datasets.", minimum=1
    )
    retention_days: int = setting(
        730, doc="How far back `--as-of` and `changes` reach from the newest fact.", minimum=1
    )
    policy: str | None = setting(
        None, doc="A file of fields to protect and findings to accept; read again when it changes."
    )
    check_exposure: bool = setting(True, doc="Log new exposures, and keep gauges of them.")
    exposure_interval: Duration = setting(
        2.0, doc="The least time between two such checks.", minimum=0.01
    )
    notify: NotifyConfig | None = setting(
        None, doc="A webhook for new and cleared findings, and for acceptances that have expired."
    )
    reconcile_interval: Duration | None = setting(
        None, doc="How often to compare the catalog with the kept state, and mend it.", minimum=0.1
    )

    def __attrs_post_init__(self) -> None:
        if self.notify and not self.check_exposure:
            raise ValueError("`notify` posts what `check_exposure` finds, so that must be on")


class CatalogExporter(_sync.CatalogExporter[CatalogConfig]):
    """Keeps datasets, column lineage, role tags and their history in one SQLite file."""

    Config = CatalogConfig
    _needs_grants = True
    gauges: ClassVar[Mapping[str, str]] = {
        "findings": "Exposures that no policy accepts, one for each role and field.",
        "unchecked": "Places that withheld data may reach, where the facts cannot tell.",
        "accepted": "Findings and unchecked places that the policy accepts.",
    }
    serial = True
    bounds_own_time = True  # a commit cannot be called off, so `timeout` bounds the wait for a lock

    def __init__(self, config: CatalogConfig, context: Context) -> None:
        super().__init__(config, context)
        self.catalog = CatalogWriter(
            Path(config.path).absolute(),
            max_history=config.max_history,
            timeout=config.timeout,
            retention_days=config.retention_days,
            policy=Path(config.policy).absolute() if config.policy else None,
        )
        self._notifier = config.notify and Notifier(config.notify, self.catalog, context.logger)
        self._is_read_only = False
        self._seen = _Seen("", 0)
        self._watching: asyncio.Task[None] | None = None
        self._exposure: dict[str, object] = dict.fromkeys([*self.gauges, "exposure_error"])

    @property
    def backend(self) -> str:
        return str(self.catalog.path)

    @property
    def file(self) -> Path:
        return self.catalog.path

    async def start(self) -> None:
        if not self._is_read_only:
            if self.context.state and (stored := await self.context.state.get(_SEEN_KEY)):
                self._seen = msgspec.json.decode(stored, type=_Seen)
                if self._seen.path == self.backend:
                    self.catalog._revision = self._seen.revision
            await self.catalog.open()
            self._watching = asyncio.create_task(self._watch())
            if self._notifier:
                self._notifier.start()

    async def shutdown(self) -> None:
        if self._watching:
            self._watching.cancel()
        if self._notifier:
            await self._notifier.close()
        await self.catalog.close()
        if self._watching:
            await self._store_revision()

    async def _store_revision(self) -> None:
        """Remember in the store how far the file has come, to notice an older copy of it."""
        seen = _Seen(self.backend, self.catalog._revision)
        if self.context.state and seen != self._seen:
            with contextlib.suppress(Busy):
                await self.context.state.put(_SEEN_KEY, msgspec.json.encode(seen))
                self._seen = seen

    def status(self) -> Mapping[str, object]:
        notify = self._notifier.status() if self._notifier else {}
        return {"url": self.catalog.path.as_uri(), **self._exposure, **notify}

    async def check(self) -> Sequence[Check]:
        file = Check("file", True, f"{self.catalog.path} is a catalog, open for writing")
        return [file, self._notifier.check()] if self._notifier else [file]

    async def export_updates(self, updates: Sequence[Update]) -> Sequence[None]:
        await self.catalog._apply(updates)
        return [None] * len(updates)

    def note_gap(self, since_ns: int | None, until_ns: int, reason: str) -> None:
        self.catalog.note_gap(since_ns, until_ns, reason)

    def note_removals(self, removals: Mapping[str, int]) -> None:
        self.catalog._note_removals(removals)

    def read_only(self) -> None:
        """The file is then never opened for writing."""
        self._is_read_only = True

    async def differences(self, view: StateView, keys: Sequence[Key]) -> list[Difference]:
        return sorted(set(await self.catalog._differences(view, keys)))

    async def other_datasets(self, view: StateView, keys: Iterable[Key]) -> AsyncIterator[Dataset]:
        for dataset in await self.catalog._held_besides(keys):
            yield dataset

    async def forget(self, datasets: Sequence[Dataset]) -> None:
        await self.catalog._forget(datasets)

    async def _watch(self) -> None:
        told: int | None = None
        while True:
            await asyncio.sleep(self.config.exposure_interval)
            try:
                await self.catalog._save_gaps()
                await self._store_revision()
                if self.config.check_exposure:
                    told = await self._check(told)
            except Exception as error:  # gauges that stand still would say that all is well
                message = first_line(str(error) or type(error).__name__)
                if message != self._exposure["exposure_error"]:
                    self.context.logger.warning("exposure was not checked: %s", message)
                self._exposure = dict.fromkeys(self.gauges) | {"exposure_error": message}
                told = None

    async def _check(self, told: int | None) -> int:
        """`told` is the `number` of the report that the log and the gauges already tell of."""
        report = await self.catalog.report()
        if report.number != told:
            await self._log_new_findings(report)
            self._exposure = {
                "findings": report.count,
                "unchecked": len(report.unchecked),
                "accepted": len(report.accepted),
                "exposure_error": None,
            }
        return report.number

    async def _log_new_findings(self, report: ExposureReport) -> None:
        new, logger = await self.catalog._newly_found(report), self.context.logger
        for field in new[:_MOST_FINDINGS_LOGGED]:
            place = f"{field.exposed} [{field.exposed.namespace}]"
            text = f"{place} is in the clear for {', '.join(field.roles)} ({field.kind})"
            logger.warning("new exposure: %s", printable(text))
        if (more := len(new) - _MOST_FINDINGS_LOGGED) > 0:
            logger.warning("new exposure on %d more fields; see `acl-lineage exposure`", more)
