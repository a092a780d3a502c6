"""Every statement that we run on a node."""

import attrs

from acl_lineage_pipeline.text import first_line

from ._cursor import OVERLAP, Cursor, Row, Scan, Vitals
from ._sessions import NoAnswerError, NodeError, Session

DEFAULT_RING = 1000
TURN_ON = "SET GLOBAL acl_lineage_level = 'on'"
_PAGE_ROWS = 2000
_PAGE_BYTES = 8 << 20

_VITALS = """SELECT epoch_us(now()),
    coalesce(sum(value) FILTER (name = 'acl.lineage.events'), 0)::BIGINT,
    coalesce(sum(value) FILTER (name = 'acl.lineage.dropped'), 0)::BIGINT,
    (max(value) FILTER (name = 'acl.node.uptime'))::BIGINT
FROM acl_metrics()"""

# The keys of the overlap and of the next page, with payloads for the page only.
_SCAN = """SELECT epoch_us(ts), seq, node,
    CASE WHEN sum(strlen(wanted)) OVER (ORDER BY seq) - strlen(wanted) < {bytes} THEN wanted END,
    count(*) OVER ()
FROM (
    SELECT ts, seq, node, CASE WHEN seq > {after} THEN coalesce(payload::VARCHAR, '') END AS wanted
    FROM acl_lineage_events() WHERE seq > {floor}
) ORDER BY seq LIMIT {rows}"""

_LARGEST_CATALOG = """coalesce(max(objects), 0) FROM (
    SELECT count(*) AS objects FROM (
        SELECT vcat FROM acl_relations()
        UNION ALL SELECT vcat FROM acl_functions() WHERE kind = 'table'
    ) GROUP BY vcat
)"""


@attrs.frozen
class Node:
    session: Session

    async def vitals(self) -> Vitals:
        (row,) = await self.session.query(_VITALS)
        return Vitals(*row)

    async def scan(self, cursor: Cursor) -> Scan:
        """Look at the ring from `cursor` on, with the payloads of rows that arrived late."""
        high = cursor.high
        scan = await self._scan(cursor.floor, after=high)
        if late := [row.seq for row in cursor.unseen(scan) if row.seq <= high]:
            return await self._scan(cursor.floor, after=late[0] - 1)
        return scan

    async def _scan(self, floor: int, *, after: int) -> Scan:
        sql = _SCAN.format(floor=floor, after=after, rows=OVERLAP + _PAGE_ROWS, bytes=_PAGE_BYTES)
        rows = await self.session.query(sql)
        return Scan([Row(*row[:4]) for row in rows], total=rows[0][4] if rows else 0)

    async def ring_size(self) -> int:
        return int(await self._value("current_setting('acl_lineage_buffer')"))

    async def namespace(self) -> str:
        return str(await self._value("coalesce(current_setting('acl_lineage_namespace'), '')"))

    async def status(self) -> str:
        """`on`, `off` or `no namespace: ...`."""
        return first_line(str(await self._value("acl_lineage_status()")))

    async def catalogs(self) -> list[str | None]:
        """The virtual catalogs; `[None]`, for all at once, if the node does not list them."""
        try:
            rows = await self.session.query("SELECT vcat FROM acl_catalogs() ORDER BY vcat")
        except NodeError:
            return [None]  # if the cause is a lasting one, the resend meets it too
        return [name for (name,) in rows] or [None]

    async def largest_catalog(self) -> int:
        """The most definitions that one resend makes at once; 0 if the node does not say."""
        try:
            return int(await self._value(_LARGEST_CATALOG))
        except NodeError:
            return 0

    async def resend(self, catalog: str | None) -> int:
        """Queue the catalog's definitions on the node, and return their number."""
        argument = "" if catalog is None else "'" + catalog.replace("'", "''") + "'"
        return int(await self._value(f"acl_lineage_resend({argument})"))

    async def flush(self) -> bool:
        """Wait for queued facts to reach the ring; False if some are still on their way."""
        try:
            return bool(await self._value("acl_lineage_flush()"))
        except NoAnswerError:
            return False

    async def _value(self, expression: str) -> str | int:
        value: str | int = (await self.session.query(f"SELECT {expression}"))[0][0]
        return value
