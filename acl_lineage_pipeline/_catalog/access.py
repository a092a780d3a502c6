"""Works out what each role may do with a dataset and sees of its fields, for `access`."""

from collections.abc import Iterable

from .._model import DatasetState
from .._model.columns import Columns, Parts, parts_of
from .._model.visibility import Visibility, role_bits
from .results import Access, Sight

UNION = "(union)"

_MOST_SEEN_FIRST: tuple[Sight, ...] = ("visible", "partly", "unknown", "masked", "hidden")


def access_to(state: DatasetState, roles: Iterable[str] = ()) -> list[Access]:
    """Return the access of each of `roles` that has a grant on a dataset, sorted by role.

    With no `roles`, every role that has a grant is listed.
    """
    wanted = set(roles)
    grants = {g.role: g for g in state.grants or () if not wanted or g.role in wanted}
    bit_of = role_bits(grants)
    visibility = Visibility(
        grants.values(), bit_of, (f.name for f in state.columns[state.defined_columns :])
    )
    columns = Columns(state.columns)
    paths = {path: parts_of(path) for path in columns.by_path}
    structs = {parts[:-1] for parts in paths.values()}
    paths |= {path: parts_of(path) for path in visibility.paths if not columns.find(path)}
    tags = {
        path: (*visibility.tagged(parts), visibility.unknown(parts))
        for path, parts in paths.items()
    }
    found = []
    for role, bit in bit_of.items():
        fields = {path: _sight(bit, *bits) for path, bits in tags.items()}
        rights = grants[role].rights
        capabilities = sorted(right for right in rights if right != "rls")
        fields = _with_structs(fields, paths, structs)
        found.append(Access(role, *state.shown_id, capabilities, "rls" in rights, fields))
    return found


def _sight(bit: int, visible: int, masked: int, unknown: int) -> Sight:
    """Return what the role with this bit sees of a field, given three bit sets of roles."""
    if bit & (visible | masked):
        return "visible" if bit & visible else "masked"
    return "unknown" if bit & unknown else "hidden"


def _with_structs(
    fields: dict[str, Sight], paths: dict[str, Parts], listed: set[Parts]
) -> dict[str, Sight]:
    """Set each struct in `fields` to its members' common visibility, or else to `partly`.

    `fields` is changed in place and returned. A struct that is not in `listed` may have further
    members, which count as having the struct's own visibility.
    """
    parents = {parts[:-1] for parts in paths.values()}
    members: dict[Parts, set[Sight]] = {}
    for path, parts in paths.items():
        for depth in range(1, len(parts)) if parts not in parents else ():
            members.setdefault(parts[:depth], set()).add(fields[path])
    for path, parts in paths.items() if members else ():
        if seen := members.get(parts):
            seen = seen if parts in listed else seen | {fields[path]}
            fields[path] = next(iter(seen)) if len(seen) == 1 else "partly"
    return fields


def union_by_dataset(grants: Iterable[Access]) -> list[Access]:
    """Merge the grants on each dataset into the access of someone who holds them all."""
    datasets: dict[tuple[str, str], list[Access]] = {}
    for grant in grants:
        datasets.setdefault((grant.namespace, grant.name), []).append(grant)
    return [_union(*name, held) for name, held in datasets.items()]


def _union(namespace: str, name: str, grants: list[Access]) -> Access:
    paths = {path: parts_of(path) for grant in grants for path in grant.fields}
    fields = {
        path: min((g.fields.get(path, "hidden") for g in grants), key=_MOST_SEEN_FIRST.index)
        for path in paths
    }
    readers = [grant for grant in grants if "select" in grant.capabilities] or grants
    return Access(
        UNION,
        namespace,
        name,
        sorted({capability for grant in grants for capability in grant.capabilities}),
        all(grant.row_filter for grant in readers),
        _with_structs(fields, paths, {parts[:-1] for parts in paths.values()}),
    )
