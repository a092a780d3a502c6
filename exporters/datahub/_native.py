"""The native route: a run of facts costs one read and one conditional write."""

from collections.abc import Iterator, Sequence

from acl_lineage_pipeline.cache import Cache, digest
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.errors import DeliveryError, Rejected, Retryable, Skipped
from acl_lineage_pipeline.facts import Fact

from ._api import Aspect, AspectId, Conflict, EntityApi
from ._datasets import Datasets
from ._draft import Draft
from ._runs import Runs
from ._urns import Names

Outcomes = list[DeliveryError | None]

_CONFLICT_TRIES = 5
_MAX_WEIGHT = 500
"""Roughly the aspects in one write, which DataHub commits in one transaction."""


class NativeRoute:
    def __init__(self, api: EntityApi, names: Names) -> None:
        self._api = api
        self._names = names
        self._written_tasks: Cache[bytes, bool] = Cache()

    async def send(self, deliveries: Sequence[Delivery]) -> Outcomes:
        """One outcome for each fact. Nothing overtakes a fact that is to be tried again."""
        outcomes: Outcomes = []
        pending = list(_groups(deliveries))[::-1]
        while pending:
            group = pending.pop()
            try:
                outcomes += await self._commit(group)
            except DeliveryError as error:
                by_content = isinstance(error, Rejected) or (
                    isinstance(error, Retryable) and not error.outage
                )
                if by_content and len(group) > 1:
                    pending += [group[len(group) // 2 :], group[: len(group) // 2]]
                elif by_content and group[0].definitions:
                    # A definition that DataHub refuses must not cost the runs that name it.
                    pending.append([Delivery(group[0].fact)])
                elif isinstance(error, Rejected):
                    outcomes.append(error)
                else:
                    outcomes.append(error)
                    held = Retryable(str(error)) if by_content else error
                    return outcomes + [held] * (len(deliveries) - len(outcomes))
        return outcomes

    async def _commit(self, group: Sequence[Delivery]) -> Outcomes:
        if not all(delivery.fact.is_run for delivery in group):
            self._written_tasks.clear()  # a definition can change what a run adds
        shapes = [_shape(delivery.fact) for delivery in group]
        for _ in range(_CONFLICT_TRIES):
            stored: dict[AspectId, Aspect] = {}
            draft, outcomes = self._draft(group, shapes, stored)
            while draft.unread:
                stored |= await self._api.read(draft.unread)
                draft, outcomes = self._draft(group, shapes, stored)
            try:
                if changes := draft.changes():
                    await self._api.write(changes)
            except Conflict:
                continue
            self._remember(shapes)
            return outcomes
        raise Retryable("HTTP 412: others keep changing the same entities in DataHub")

    def _remember(self, shapes: Sequence[bytes | None]) -> None:
        """The runs since the last definition. A known one is not renewed, so that it expires."""
        for shape in reversed(shapes):
            if shape is None:
                return
            if not self._written_tasks.get(shape):
                self._written_tasks.put(shape, True)

    def _draft(
        self,
        group: Sequence[Delivery],
        shapes: Sequence[bytes | None],
        stored: dict[AspectId, Aspect],
    ) -> tuple[Draft, Outcomes]:
        draft = Draft(stored)
        datasets, runs = Datasets(draft, self._names), Runs(draft, self._names)
        outcomes: Outcomes = [None] * len(group)
        for index, (delivery, shape) in enumerate(zip(group, shapes, strict=True)):
            fact = delivery.fact
            if shape:
                if not self._written_tasks.get(shape):
                    runs.add_task(delivery)
                runs.add_run(fact)
            elif fact.event_type == "DATASET":
                datasets.define(fact)
            else:
                try:
                    datasets.attach(fact)
                except Skipped as skipped:
                    outcomes[index] = skipped
        return draft, outcomes


def _shape(fact: Fact) -> bytes | None:
    """What the runs of one statement have in common; `None` if it is no run."""
    if not fact.is_run:
        return None
    graph = (fact.datasets, fact.inputs, fact.outputs, fact.edges)
    return digest((fact.event_type, fact.job, fact.sql, graph))


def _groups(deliveries: Sequence[Delivery]) -> Iterator[Sequence[Delivery]]:
    start = total = 0
    for index, delivery in enumerate(deliveries):
        fact = delivery.fact
        items = len(fact.edges) + sum(len(d.schema) + len(d.tags) for d in fact.datasets)
        weight = 4 + len(fact.datasets) + items // 10 + len(fact.sql) // 10_000
        if index > start and total + weight > _MAX_WEIGHT:
            yield deliveries[start:index]
            start, total = index, 0
        total += weight
    if deliveries:
        yield deliveries[start:]
