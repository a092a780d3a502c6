"""Which fields a dataset's grants have withheld from which roles, over all their versions.

A field stays withheld after a revoke, the column's removal or a DROP, because the copies remain.
That ends when a newer version shows the field to the role in the clear.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ...facts import Field
from ..columns import Columns, Parts, parts_of
from ..names import quoted
from ..policy_facts import OTHER_COLUMNS
from ..state import Grant
from ..visibility import Visibility, role_bits
from .bodies import Grants, Withheld
from .timeline import Timeline

DatedGrants = tuple[int, Grants]
"""A dataset's grants, and the time at which they began."""


def with_known_fields(versions: Sequence[DatedGrants]) -> list[DatedGrants]:
    """Return the versions of a dataset's grants, with columns filled in from earlier versions.

    A definition with no schema lists no columns, nor does a rule of the policy as it was read. Each
    takes those of the version before it, and that one's field tags where its own are unknown.
    """
    filled: list[DatedGrants] = []
    first_known = next((version.columns for _, version in versions if version.columns), ())
    for since_ns, version in versions:
        if not version.columns and version.withheld is None:
            earlier = filled[-1][1] if filled else version
            if version.from_policy and not earlier.columns:  # it hides what it does not name
                earlier = replace(earlier, columns=first_known)
            known = {grant.role: grant.fields for grant in earlier.grants if grant.fields}
            grants = (_on_columns(grant, earlier.columns) for grant in version.grants)
            version = replace(
                earlier,
                grants=tuple(
                    replace(g, fields=known.get(g.role)) if g.fields is None and filled else g
                    for g in grants
                ),
                from_policy=earlier.from_policy or version.from_policy,
                # A summary's field tags show what any version showed, and so end no mask.
                withheld=None if version.from_policy else earlier.withheld,
            )
        filled.append((since_ns, version))
    return filled


def _on_columns(grant: Grant, columns: Iterable[Field]) -> Grant:
    """Return a policy's grant as the paths of `columns` that are `visible` and that are `masked`.

    A policy may also say `hidden`, which gets no entry, and `*`, which stands for each column that
    it does not name. If it says `unknown` of those, the result's `fields` is `None`.
    """
    tags = {path: tag for tag, paths in (grant.fields or {}).items() for path in paths}
    others = tags.pop(OTHER_COLUMNS, "hidden")
    if grant.fields is None or others == "unknown":
        return replace(grant, fields=None)
    named = set(map(parts_of, tags))
    tags |= {p: others for f in columns if parts_of(p := quoted(f.name)) not in named}
    fields = {how: tuple(p for p in tags if tags[p] == how) for how in ("visible", "masked")}
    return replace(grant, fields={how: paths for how, paths in fields.items() if paths})


def withheld_after(versions: Sequence[DatedGrants]) -> list[Withheld]:
    """List the fields that are withheld from some role after these versions of the grants.

    `versions` are oldest first. A field stays withheld through a revoke or its own removal, until a
    later version shows it to the role in the clear. Once the policy has been read, only it can.
    """
    memory: dict[tuple[Parts, str], Withheld] = {}
    has_seen_policy = False
    for since_ns, version in versions:
        has_seen_policy |= version.from_policy or version.includes_policy
        entries: Iterable[Withheld] = version.withheld or ()
        if version.withheld is None:
            bit_of = role_bits(grant.role for grant in version.grants)
            visibility, columns = Visibility(version.grants, bit_of), Columns(version.columns)
            entries = _withheld_by(visibility, columns, bit_of, since_ns)
            if version.from_policy or not has_seen_policy:  # role tags can be wrong on a view
                masked = set(map(parts_of, version.masked_by_definition))
                memory = {
                    (parts, role): entry
                    for (parts, role), entry in memory.items()
                    if not visibility.tagged(parts)[0] & bit_of.get(role, 0)
                    or parts[:1] in masked
                    or not _may_have(columns, entry.field)
                }
        for entry in entries:
            parts = parts_of(entry.field)
            for role in entry.roles:
                earlier = memory.get((parts, role), entry)
                # A mask also withholds from roles with no grant, and hiding must not end that.
                kept = earlier if earlier.is_masked and not entry.is_masked else entry
                memory[parts, role] = replace(kept, roles=(), since_ns=earlier.since_ns)
    grouped: dict[Withheld, list[str]] = {}
    for (_, role), entry in memory.items():
        grouped.setdefault(entry, []).append(role)
    return [replace(entry, roles=tuple(roles)) for entry, roles in grouped.items()]


def withholds_anything(timeline: Timeline) -> bool:
    """Whether any field of a dataset is withheld from a role, now or since an earlier time."""
    versions = filter(None, map(timeline.grants, timeline.grant_versions()))
    return bool(withheld_after(with_known_fields([(0, version) for version in versions])))


def _withheld_by(
    visibility: Visibility, columns: Columns, bit_of: dict[str, int], since_ns: int
) -> Iterator[Withheld]:
    """Yield a `Withheld` for each field that one version masks for any role, or hides from any.

    A struct with listed members is judged by those.
    """

    def names(bits: int) -> tuple[str, ...]:
        return tuple(role for role, bit in bit_of.items() if bit & bits)

    granted = names(visibility.selecting)
    for path in dict.fromkeys([*columns.by_path, *visibility.paths]):
        if not any(columns.members(path)):
            masked, hidden = visibility.withheld(parts_of(path))
            if masked:
                yield Withheld(path, names(masked), True, since_ns, granted)
            if hidden:
                yield Withheld(path, names(hidden), False, since_ns)


def _may_have(columns: Columns, path: str) -> bool:
    """Whether the field exists. A struct whose members are not listed may have any."""
    return columns.nearest(path) is not None and not columns.lacks_member(path)


def summed_up(earlier: DatedGrants, later: DatedGrants) -> Grants:
    """Merge two versions of a dataset's grants into one that lists all they left withheld.

    A field is `masked` in it only if it was in both, since that serves as proof of what a run saw.
    """
    both = with_known_fields([earlier, later])
    before = {grant.role: grant for grant in both[0][1].grants}
    grants = before | {
        g.role: _shown_by_either(before.get(g.role, g), g) for g in both[1][1].grants
    }
    return replace(
        both[1][1],
        grants=tuple(grants.values()),
        columns=both[1][1].columns or both[0][1].columns,
        includes_policy=any(each.from_policy or each.includes_policy for _, each in both),
        withheld=tuple(withheld_after(both)),
    )


def _shown_by_either(earlier: Grant, later: Grant) -> Grant:
    """Merge one role's two grants: a field that either shows is visible, unless masked by both.

    One with no field tags at all does not count against a mask. If either's are unknown, so are
    these.
    """
    if earlier.fields is None or later.fields is None:
        return replace(later, fields=None)
    visible = dict.fromkeys((*earlier.fields.get("visible", ()), *later.fields.get("visible", ())))
    masks = [set(grant.fields.get("masked", ())) for grant in (earlier, later) if grant.fields]
    masked = set.intersection(*masks) if masks else set()
    visible |= dict.fromkeys(sorted(set().union(*masks) - masked))
    return replace(later, fields={"visible": tuple(visible), "masked": tuple(sorted(masked))})
