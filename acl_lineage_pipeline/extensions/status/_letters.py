"""The dead letters, a page at a time."""

import sqlite3

from acl_lineage_pipeline._service.dead_letters import summary
from acl_lineage_pipeline._storage import codec, letters
from acl_lineage_pipeline._storage.extension import StorageExtension
from acl_lineage_pipeline.component import Host
from acl_lineage_pipeline.facts import Fact

from ._web import page_of

_PAGE_SIZE = 25


async def dead_letters(host: Host, offset: int) -> dict[str, object]:
    """Return one page of dead letters, newest first, with the commands that handle them."""
    for extension in host.extensions.values():
        if isinstance(extension, StorageExtension) and extension.store:
            page = await extension.store.read(lambda database: _read(database, offset))
            return page | {"commands": extension.status().get("commands")}
    return page_of([], 0, offset, _PAGE_SIZE)


def _read(database: sqlite3.Connection, offset: int) -> dict[str, object]:
    query = "SELECT id FROM dead_letters ORDER BY id DESC LIMIT 1 OFFSET ?"
    first = database.execute(query, (offset,)).fetchone()
    items = []
    for row in letters.newest(database, None, _PAGE_SIZE, before=first[0] + 1) if first else ():
        fact = codec.decode(row[-1])
        item = summary(row, fact)
        if isinstance(fact, Fact):
            item |= {"job": fact.job.name, "run_id": fact.run_id}
            if not fact.target and (source := next(iter(fact.sources), None)):
                item["reads"] = f"{source.namespace} {source.name}"
        items.append(item)
    return page_of(items, sum(letters.counts(database).values()), offset, _PAGE_SIZE)
