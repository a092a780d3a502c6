"""Keeps a running service's exposure report up to date, and tells which findings are new."""

import contextlib
import os
import sqlite3
import threading
import time
from pathlib import Path

import msgspec

from .exposure.findings import ExposureReport
from .exposure.policy import Policy
from .reader import Catalog
from .records import subject_of
from .results import ExposedField

_REST_FOR_EACH_SECOND = 10
_QUICK_SECONDS = 0.2
"""A shorter check needs no rest: the default `exposure_interval` is already ten times as long."""


class Watch:
    """Caches the latest report. Its methods block, and may be called from several threads."""

    def __init__(self, path: Path, policy_path: Path | None) -> None:
        self._path, self._policy_path = path, policy_path
        self._policy, self._policy_stamp = Policy(), (0, 0, 0)
        self._lock = threading.Lock()
        self._report: ExposureReport | None = None
        self._made_from: object = None
        self._rests_until = 0.0

    def policy(self) -> Policy:
        """Return the policy, read again if its file has changed. Raises `ConfigError`."""
        if self._policy_path:
            stamp = None
            with contextlib.suppress(OSError):
                status = os.stat(self._policy_path)
                stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
            if stamp != self._policy_stamp:
                self._policy = Policy.load(self._policy_path)
                self._policy_stamp = stamp or self._policy_stamp
        return self._policy

    def report(self) -> ExposureReport:
        """Return the report, computed again if the catalog, the policy or the day has changed.

        A long check slows delivery, so it gets a tenth of the time, and the report may lag
        meanwhile.
        """
        if (last := self._report) and time.monotonic() < self._rests_until:
            return last
        with self._lock, Catalog.open(self._path) as catalog:
            policy = self.policy()
            # An entry of the policy may expire with the day.
            made_from = (self._path.stat().st_ino, catalog.revision, policy, time.gmtime()[:3])
            if self._report is None or made_from != self._made_from:
                self._report, began = None, time.thread_time()  # two at once take twice the memory
                self._report, self._made_from = catalog.exposure_report(policy), made_from
                if (cost := time.thread_time() - began) > _QUICK_SECONDS:
                    self._rests_until = time.monotonic() + _REST_FOR_EACH_SECOND * cost
            return self._report


def newly_found(database: sqlite3.Connection, report: ExposureReport) -> list[ExposedField]:
    """Return the findings that were not announced before, each with only its new roles.

    It makes the `announced` table match the report, so a finding that clears and returns is new
    again. The caller commits.
    """
    rows = database.execute("SELECT subject, field, roles FROM announced")
    told = {(subject, field): roles for subject, field, roles in rows}
    new = []
    for found in report.fields:
        which = (subject_of(report._key(found)), found.exposed.field)
        before, now = told.pop(which, None), msgspec.msgpack.encode(found.roles)
        if before != now:
            database.execute("REPLACE INTO announced VALUES (?, ?, ?)", (*which, now))
            known = msgspec.msgpack.decode(before) if before else ()
            if roles := [role for role in found.roles if role not in known]:
                new.append(ExposedField(found.exposed, found.kind, roles))
    database.executemany("DELETE FROM announced WHERE subject = ? AND field = ?", told)
    return new
