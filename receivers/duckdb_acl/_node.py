"""The statements that read a node's ring, counters and settings, and ask it for a resend."""

import attrs

from acl_lineage_pipeline._text import first_line

from ._cursor import OVERLAP, Cursor, Row, Scan, Vitals
from ._platform import sql_text
from ._sessions import NoAnswerError, NodeError, Session

DEFAULT_RING = 1000
TURN_ON = "SET GLOBAL acl_lineage_level = 'on'"
_PAGE_ROWS = 2000
_PAGE_BYTES = 8 << 20

_VITALS = """SELECT epoch_us(now()),
    coalesce(sum(value) FILTER (name = 'acl.lineage.events'), 0)::BIGINT,
    coalesce(sum(value) FILTER (name IN ('acl.lineage.dropped', 'acl.lineage.errors')), 0)::BIGINT,
    (max(value) FILTER (name = 'acl.node.uptime'))::BIGINT,
    coalesce(sum(value) FILTER (
        name = 'acl.audit.dropped' AND contains(attributes::VARCHAR, 'queue')
    ), 0)::BIGINT,
    (max(value) FILTER (name = 'acl.policy.version' AND value >= 0))::BIGINT,
    coalesce(max(value) FILTER (name = 'acl.node.draining'), 0) > 0
FROM acl_metrics()"""

# The keys of the overlap and of the next page, with payloads for the page only. They must be of
# one instant, and come as one row of lists, since `acl_max_result_rows` may be below the overlap.
_SCAN = """SELECT coalesce(max(total), 0), list(ts), list(seq), list(node), list(payload) FROM (
    SELECT epoch_us(ts) AS ts, seq, node, count(*) OVER () AS total, CASE
        WHEN sum(strlen(wanted)) OVER (ORDER BY seq) - strlen(wanted) < {bytes} THEN wanted
    END AS payload
    FROM (
        SELECT ts, seq, node,
            CASE WHEN seq > {after} THEN coalesce(payload::VARCHAR, '') END AS wanted
        FROM acl_lineage_events() WHERE seq > {floor}
    ) ORDER BY seq LIMIT {rows}
)"""

_SETTINGS = """SELECT current_setting('acl_lineage_buffer')::BIGINT,
    coalesce(current_setting('acl_lineage_namespace'), '')"""

_LARGEST_CATALOG = """coalesce(max(objects), 0) FROM (
    SELECT count(*) AS objects FROM (
        SELECT vcat FROM acl_relations()
        UNION ALL SELECT vcat FROM acl_functions() WHERE kind = 'table'
    ) GROUP BY vcat
)"""


@attrs.frozen
class Node:
    """A node's functions, called over one session. Each statement's result is a single row."""

    session: Session

    async def vitals(self) -> Vitals:
        """Read the node's clock and counters."""
        (row,) = await self.session.query(_VITALS)
        return Vitals(*row)

    async def scan(self, cursor: Cursor) -> Scan:
        """Read one page of the ring from `cursor` on, with the payloads of rows that came late."""
        high = cursor.high
        scan = await self._scan(cursor.floor, after=high)
        if late := [row.seq for row in cursor.unseen(scan) if row.seq <= high]:
            return await self._scan(cursor.floor, after=late[0] - 1)
        return scan

    async def _scan(self, floor: int, *, after: int) -> Scan:
        sql = _SCAN.format(floor=floor, after=after, rows=OVERLAP + _PAGE_ROWS, bytes=_PAGE_BYTES)
        ((total, *columns),) = await self.session.query(sql)
        rows = map(Row._make, zip(*(column or () for column in columns), strict=True))
        return Scan(sorted(rows, key=lambda row: row.seq), total)

    async def settings(self) -> tuple[int, str]:
        """Return the size of the ring, and the namespace of the virtual datasets."""
        ((ring_size, namespace),) = await self.session.query(_SETTINGS)
        return ring_size, namespace.rstrip("/")

    async def status(self) -> str:
        """Return the node's lineage status: `on`, `off` or `no namespace: ...`."""
        return first_line(str(await self._value("acl_lineage_status()")))

    async def catalogs(self) -> list[str | None]:
        """List the virtual catalogs. `[None]` stands for all, if the node does not list them."""
        try:
            ((names,),) = await self.session.query("SELECT list(vcat) FROM acl_catalogs()")
        except NodeError:
            return [None]  # if the cause is a lasting one, the resend meets it too
        return sorted(names or ()) or [None]

    async def largest_catalog(self) -> int:
        """Count the objects of the largest virtual catalog, or 0 if the node does not say."""
        try:
            return int(await self._value(_LARGEST_CATALOG))
        except NodeError:
            return 0

    async def resend(self, catalog: str | None) -> int:
        """Queue the catalog's definitions on the node, and return their number."""
        argument = "" if catalog is None else sql_text(catalog)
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
