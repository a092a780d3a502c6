"""Finds datasets and fields by the names and search terms that people type."""

import re
import sqlite3
from collections.abc import Iterator
from typing import Any

from .._model import DatasetState, Key
from .._model.columns import Columns
from ..errors import ConfigError
from .exposure.policy import literal_start
from .index import address_of
from .records import StoredRecords, key_in
from .results import Page

# From the best match to the worst: the whole name, its last parts, a field, a part of the name,
# a part of a field's. A symlink or a URL counts as a part of the name, and so does the URL of a
# file in a dataset's folder.
_SEARCH = """
SELECT subject, namespace, name, type, physical, roles, dropped, CASE
    WHEN :text = '' THEN 3
    WHEN folded = :text THEN 0
    WHEN substr(folded, -length(:text) - 1) = '.' || :text THEN 1
    WHEN instr(folded_fields, '.' || :text || char(10))
        OR instr(folded_fields, char(10) || :text || char(10)) THEN 2
    WHEN instr(folded, :text) OR subject IN (
        SELECT subject FROM addresses WHERE :address != ''
        AND (instr(address, :address) OR instr(:address, address || '/') = 1)
    ) THEN 3
    WHEN instr(folded_fields, :text) THEN 4
    END AS rank
FROM names
WHERE dropped <= :dropped AND rank IS NOT NULL AND namespace = coalesce(:namespace, namespace)
    AND (:role IS NULL OR subject IN (SELECT subject FROM roles WHERE role = :role))
"""
_A_PAGE = f"""
WITH found AS ({_SEARCH})
SELECT *, (SELECT count(*) FROM found) FROM found
ORDER BY dropped, rank, roles = 0, physical, name, namespace LIMIT :limit OFFSET :offset
"""
_COLUMNS = ("namespace", "name", "type", "physical", "roles", "dropped")
_USER_OR_QUERY = re.compile(r"(?<=://)[^/]*@|\?.*")
_MOST_ROWS = 2**62
_IN_A_FIELD = (2, 4)


class Names:
    """Looks up datasets in the `names` table. An unknown name raises `ConfigError`."""

    def __init__(self, database: sqlite3.Connection, records: StoredRecords) -> None:
        self._execute = database.execute
        self._records = records

    def search(
        self,
        text: str,
        namespace: str | None,
        role: str | None,
        offset: int,
        limit: int,
        *,
        dropped: bool = False,
    ) -> Page[dict[str, Any]]:
        """Return a page of the datasets with `text` in a name of theirs or a field's, best first.

        With `dropped`, the datasets that are dropped come after the live ones.
        """
        text = text.casefold()
        asked = {"text": text, "namespace": namespace, "role": role, "dropped": dropped}
        asked["address"] = address_of(_USER_OR_QUERY.sub("", text) if "://" in text else text)
        page = {"offset": min(offset, _MOST_ROWS), "limit": min(limit, _MOST_ROWS)}
        found = self._execute(_A_PAGE, asked | page).fetchall()
        counted = found or self._execute(f"SELECT count(*) FROM ({_SEARCH})", asked).fetchall()
        items = [
            {
                **dict(zip(_COLUMNS, row, strict=True)),
                "field": self._best_field(key_in(subject), text) if rank in _IN_A_FIELD else "",
            }
            for subject, *row, rank, _ in found
        ]
        return Page(items, counted[0][-1])

    def _best_field(self, key: Key, text: str) -> str:
        """Return the dataset's field that matches `text` best."""
        state = self.state(key)
        paths = Columns(state.columns).by_path
        whole = {f".{state.shown_id[1]}.{path}".casefold(): path for path in paths}
        exact = (path for name, path in whole.items() if name.endswith(f".{text}"))
        return next(exact, "") or next((p for name, p in whole.items() if text in name), "")

    def state(self, key: Key) -> DatasetState:
        """Return the record of a dataset that the table lists."""
        state = self._records.dataset(key)
        assert state  # the index is written with the records
        return state

    def dataset(self, name: str, namespace: str | None) -> DatasetState:
        """Find a dataset by name, in its exact spelling or else in any letter case."""
        found = self._find(name, namespace, exactly=True) or self._find(name, namespace)
        if found is None:
            raise self._unknown(name)
        return found

    def dataset_or_field(self, text: str, namespace: str | None) -> tuple[DatasetState, str]:
        """Return the dataset whose name is the longest start of `text`, and the path after it."""
        ends = [len(text), *(at for at in range(len(text) - 1, 0, -1) if text[at] == ".")]
        for exactly in (True, False):
            for end in ends:
                if found := self._find(text[:end], namespace, exactly=exactly):
                    return found, text[end + 1 :]
        raise self._unknown(text)

    def near(self, pattern: str, namespace: str | None, condition: str) -> Iterator[Key]:
        """Yield the keys of the datasets that meet an SQL condition and may match a pattern.

        They are sorted by name. Only the pattern's literal start is compared, so the caller must
        still match it.
        """
        start = literal_start(pattern).casefold()
        for subject, folded in self._execute(
            f"SELECT subject, folded FROM names WHERE {condition}"
            " AND namespace = coalesce(?, namespace) ORDER BY name, namespace",
            (namespace,),
        ).fetchall():
            if folded.startswith(start) or start.startswith(f"{folded}."):
                yield key_in(subject)

    def _find(
        self, name: str, namespace: str | None, *, exactly: bool = False
    ) -> DatasetState | None:
        """Find a dataset, preferring a live one. Raises if several namespaces hold the name."""
        rows = self._execute(
            "SELECT subject, namespace, dropped FROM names WHERE folded = ?"
            " AND name = coalesce(?, name) AND namespace = coalesce(?, namespace)"
            " ORDER BY dropped, namespace",
            (name.casefold(), name if exactly else None, namespace),
        ).fetchall()
        namespaces = [found for _, found, dropped in rows if dropped == rows[0][2]]
        if len(set(namespaces)) > 1:
            raise ConfigError(
                f"{name} is in {shortened_list(namespaces)}; choose one with --namespace"
            )
        return self.state(key_in(rows[0][0])) if rows else None

    def _unknown(self, text: str) -> ConfigError:
        """Make the error for an unknown name, with the most similar names."""
        words = [text, *filter(None, reversed(text.split(".")[-2:]))]
        near = next(filter(None, (self.search(word, None, None, 0, 5).items for word in words)), [])
        hint = f"; near it: {shortened_list([found['name'] for found in near])}" if near else ""
        return ConfigError(f"the catalog has no dataset {text}{hint}")


def known_field(state: DatasetState, path: str) -> str:
    """Return a path as the dataset spells it, or raise `ConfigError` if it has no such field.

    A struct whose members are not listed may have any member.
    """
    columns = Columns(state.columns)
    if not path or columns.find(path):
        return columns.spell(path)
    struct = columns.nearest(path)
    if struct and not (state.complete.columns and any(columns.members(struct.path))):
        return path
    known = f"; its fields are {shortened_list(list(columns.by_path))}" if state.columns else ""
    raise ConfigError(f"{state.shown_id[1]} has no field {path}{known}")


def shortened_list(names: list[str], most: int = 12) -> str:
    """Join the first `most` names with commas, and count the rest."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
