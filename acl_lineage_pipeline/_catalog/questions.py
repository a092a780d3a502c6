"""The questions of the four commands and their answers, as values that can be sent to a service."""

import base64
from collections.abc import Iterator
from typing import Annotated, ClassVar

import msgspec

from ..errors import ConfigError
from .access import union_by_dataset
from .exposure.policy import Policy, is_pattern
from .names import known_field
from .production import StateAnswer, StateQuestion
from .reader import Catalog
from .results import (
    Accepted,
    Access,
    Change,
    ExposedField,
    Exposure,
    Gap,
    Lineage,
    Place,
    PolicyNotice,
    Unchecked,
    Unjoined,
)


class LineageAnswer(msgspec.Struct):
    """The result of `lineage`, and the gaps in the catalog at the time asked about."""

    lineage: Lineage
    gaps: list[Gap]


class AccessAnswer(msgspec.Struct):
    """The result of `access`."""

    grants: list[Access]
    union: list[Access]
    """With several roles, what someone who holds them all sees of each dataset."""
    unknown: list[Place]
    """The datasets whose grants are unknown."""
    gaps: list[Gap]


class ExposureAnswer(msgspec.Struct):
    """The result of `exposure`: an `ExposureReport`, with the paths of its first fields."""

    roles: list[str]
    fields: list[ExposedField]
    exposures: list[Exposure]
    explained: int
    """The number of `fields`, from the first, that `exposures` has the findings of."""
    unchecked: list[Unchecked]
    accepted: list[Accepted]
    notices: list[PolicyNotice]
    unjoined: list[Unjoined]
    copies_outside: int = 0
    """The number of fields outside the node that hold withheld data. They are not judged."""


class ChangesAnswer(msgspec.Struct):
    """The result of `changes`, and the gaps in the catalog within the period."""

    changes: list[Change]
    gaps: list[Gap]


class LineageQuestion(msgspec.Struct, tag="lineage"):
    """Asks where a dataset or a field comes from, or where it goes."""

    Answer: ClassVar = LineageAnswer

    name: str
    namespace: str | None
    downstream: bool
    depth: int | None
    limit: Annotated[int, msgspec.Meta(ge=1)]
    as_of: str | None

    def answer_from(self, catalog: Catalog) -> LineageAnswer:
        """Trace the lineage. An unknown name gives an empty answer if `as_of` is in a gap."""
        gaps = _gaps_at(catalog, self.as_of)
        with catalog.as_of(self.as_of) as then:
            try:
                found = then.lineage(
                    self.name,
                    self.namespace,
                    downstream=self.downstream,
                    depth=self.depth,
                    limit=self.limit,
                )
            except ConfigError:
                if not gaps:  # in a gap, a missing name is no mistake of the caller's
                    raise
                start = Place(self.namespace or "", self.name, "")
                found = Lineage(start, self.downstream, [], True)
        return LineageAnswer(found, gaps)


class AccessQuestion(msgspec.Struct, tag="access"):
    """Asks what some roles may do with some datasets, and what they see of them."""

    Answer: ClassVar = AccessAnswer

    name: str | None
    namespace: str | None
    roles: list[str]
    as_of: str | None

    def answer_from(self, catalog: Catalog) -> AccessAnswer:
        """List the grants. An unknown name gives an empty answer if `as_of` is in a gap."""
        gaps = _gaps_at(catalog, self.as_of)
        with catalog.as_of(self.as_of) as then:
            # A role that was granted nothing at the time is an answer, not a typing mistake.
            roles = self.roles
            if roles:
                catalog.check_roles(roles, ever=True)
                roles = [role for role in roles if role in then.roles()]
            try:
                unknown = then.unknown_grants(self.name, self.namespace)
                asks_nobody = self.roles and not roles
                grants = [] if asks_nobody else then.access(self.name, self.namespace, roles=roles)
            except ConfigError:
                if not gaps:
                    raise
                grants, unknown = [], []
        return AccessAnswer(
            grants, union_by_dataset(grants) if len(self.roles) > 1 else [], unknown, gaps
        )


class ExposureQuestion(msgspec.Struct, tag="exposure"):
    """Asks where roles see withheld data in the clear."""

    Answer: ClassVar = ExposureAnswer

    policy: Policy | None
    limit: int | None
    """How many fields to give the paths of."""
    as_of: str | None

    def answer_from(self, catalog: Catalog) -> ExposureAnswer:
        with catalog.as_of(self.as_of) as then:
            report = then.exposure_report(self.policy)
            explained = report.fields[: self.limit]
            exposures = then.with_lives(report.exposures(explained))
        return ExposureAnswer(
            report.roles,
            report.fields,
            exposures,
            len(explained),
            report.unchecked,
            report.accepted,
            report.notices,
            report.unjoined,
            report.copies_outside,
        )


class ChangesQuestion(msgspec.Struct, tag="changes"):
    """Asks what began and ended within a period."""

    Answer: ClassVar = ChangesAnswer

    since: str
    until: str | None
    name: str | None
    namespace: str | None
    roles: list[str]
    edges: bool

    def answer_from(self, catalog: Catalog) -> ChangesAnswer:
        """List the changes. If there are none, an unknown name raises `ConfigError`."""
        changes = catalog.changes(
            self.since,
            self.until,
            name=self.name,
            namespace=self.namespace,
            roles=self.roles,
            edges=self.edges,
        )
        if self.name is not None and not (changes.total or is_pattern(self.name)):
            # This raises for a mistyped name.
            known_field(*catalog._names().dataset_or_field(self.name, self.namespace))
        return ChangesAnswer(changes.items, catalog.gaps(self.since, self.until))


class Refusal(msgspec.Struct):
    """A service's reply to a question that it cannot answer, such as one on an unknown name."""

    refused: str


Question = LineageQuestion | AccessQuestion | ExposureQuestion | ChangesQuestion | StateQuestion
Answer = LineageAnswer | AccessAnswer | ExposureAnswer | ChangesAnswer

_MOST_PATHS_FROM_A_SERVICE = 20_000
_ITEMS_A_PIECE = 1000
_BYTES_A_PIECE = 3 << 18  # a multiple of three, so that base64 pads only the last


def answer(catalog: Catalog, body: bytes, policy: Policy) -> Answer | StateAnswer:
    """Decode a question from JSON and answer it, under `policy` unless it brings its own.

    An answer on exposure has the paths of at most 20,000 fields.
    """
    try:
        question: Question = msgspec.json.Decoder(Question).decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"not a question to a catalog: {error}") from None
    if isinstance(question, ExposureQuestion | StateQuestion):
        question.policy = question.policy or policy
    if isinstance(question, ExposureQuestion):
        most = _MOST_PATHS_FROM_A_SERVICE
        question.limit = most if question.limit is None else min(max(question.limit, 0), most)
    return question.answer_from(catalog)


def json_pieces(value: object) -> Iterator[bytes]:
    """Yield an answer's JSON in pieces, since no other thread runs while one is encoded."""
    if isinstance(value, Answer | StateAnswer | Lineage):
        for number, name in enumerate(value.__struct_fields__):
            yield f'{"," if number else "{"}"{name}":'.encode()
            yield from json_pieces(getattr(value, name))
        yield b"}"
    elif isinstance(value, list) and value:
        for at in range(0, len(value), _ITEMS_A_PIECE):
            items = msgspec.json.encode(value[at : at + _ITEMS_A_PIECE])[1:-1]
            yield (b"," if at else b"[") + items
        yield b"]"
    elif isinstance(value, bytes):
        yield b'"'
        for at in range(0, len(value), _BYTES_A_PIECE):
            yield base64.b64encode(value[at : at + _BYTES_A_PIECE])
        yield b'"'
    else:
        yield msgspec.json.encode(value)


def _gaps_at(catalog: Catalog, moment: str | None) -> list[Gap]:
    return [] if moment is None else catalog.gaps(moment, moment)
