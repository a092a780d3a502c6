"""The graph around one dataset: which cards are drawn, and the wires between their rows."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from acl_lineage_pipeline._catalog.lineage import Life
from acl_lineage_pipeline._catalog.steps import at, step_of
from acl_lineage_pipeline._model.state import StoredEdge, StoredLineage
from acl_lineage_pipeline.catalog import Catalog, Place, Step
from acl_lineage_pipeline.errors import ConfigError

from ._cards import Card
from ._findings import Marks
from ._lives import CatalogLives, Picked

# Each of these three is for one side.
_MOST_NEIGHBOURS = 250
_MOST_FURTHER = 20
_MOST_STEPS_LIT = 3000

_MOST_WIRES = 1200
_LEAST_WIRES_OF_A_PAIR = 2
_ROWS_OF_THE_CHOSEN, _ROWS, _ROWS_IN_A_CROWD = 30, 12, 3
_CROWD = 60
# Any other edge is table-level lineage: nobody said which columns it carries.
_LOOKS = {"DIRECT": "direct", "INDIRECT": "indirect"}

_WireKey = tuple[int, int, int, int, str]
"""The source's card and row, the target's card and row, and the look of the wire."""


class GraphQuestion(NamedTuple):
    dataset: Place
    depth: int | None
    picked: Place | None
    """The field whose path is lit. It may be another dataset's."""
    unfolded: bool
    """Whether `dataset` shows all its fields."""


def graph(catalog: Catalog, question: GraphQuestion, marks: Marks | None) -> dict[str, object]:
    """Return the cards and wires that the page draws around a dataset, as JSON values.

    The first card is the chosen dataset's. `marks` is `None` while exposure is not known yet.
    """
    lives = CatalogLives(catalog)
    drawing = _Drawing(lives, lives.find(question.dataset))
    for downstream in (False, True):
        drawing.spread(question.depth, downstream=downstream)
    no_such_field = None
    if question.picked:
        try:
            drawing.light(question.picked, question.depth)
        except ConfigError as error:
            no_such_field = str(error)
    drawing.fold(marks or Marks(), unfolded=question.unfolded)
    wires, is_whole = drawing.wires()
    cards, place = drawing.cards.values(), drawing.chosen.place
    return {
        "dataset": catalog.describe(place.namespace, place.name, life=question.dataset.life),
        "cards": [card.drawn() for card in cards],
        "wires": wires,
        "every_wire": is_whole,
        "every_step_lit": drawing.every_step_lit,
        "no_such_field": no_such_field,
        "marks": "pending" if marks is None else marks.standing(catalog.revision),
        "unjoined": marks.unjoined.get(place, []) if marks else [],
    }


class _Drawing:
    def __init__(self, lives: CatalogLives, chosen: Life) -> None:
        self._lives = lives
        self.cards: dict[Life, Card] = {}
        self.chosen = self._card(chosen)
        self._sides: list[tuple[Card, bool]] = []
        """Each card, and whether it was reached going downstream."""
        self._lit: list[tuple[Card, Card, Step]] = []
        self.every_step_lit = True

    def _card(self, life: Life) -> Card:
        if life not in self.cards:
            self.cards[life] = Card(self._lives, life, len(self.cards))
        return self.cards[life]

    def _next_to(self, life: Life, downstream: bool) -> list[Life]:
        if downstream:
            return list(dict.fromkeys(edge.target for edge in self._lives.out_of(life)))
        return list(dict.fromkeys(edge.source for edge in self._lives.into(life)))

    def spread(self, depth: int | None, *, downstream: bool) -> None:
        """Add the direct neighbours on one side, and then the nearest of those beyond."""
        room = {True: _MOST_NEIGHBOURS, False: _MOST_FURTHER}
        seen, waiting = {self.chosen.life}, deque([(self.chosen, 0)])
        while waiting:
            card, distance = waiting.popleft()
            self._sides.append((card, downstream))
            is_direct = distance == 0
            for life in self._next_to(card.life, downstream) if distance != depth else ():
                if life not in seen and room[is_direct]:
                    room[is_direct] -= 1
                    seen.add(life)
                    waiting.append((self._card(life), distance + 1))

    def light(self, place: Place, depth: int | None) -> None:
        """Highlight a field's lineage, and add cards for the nearest datasets that lack one."""
        picked = self._lives.find_field(place)
        start = self._card(picked.life)
        start.picked = start.field(picked.path)
        start.lit.add(start.picked)
        for downstream in (False, True):
            self._light_side(picked, depth, downstream=downstream)

    def _light_side(self, picked: Picked, depth: int | None, *, downstream: bool) -> None:
        most_cards = len(self.cards) + _MOST_FURTHER

        def is_drawn(life: Life) -> bool:
            if life not in self.cards and len(self.cards) < most_cards:
                self._sides.append((self._card(life), downstream))
            return life in self.cards

        found, life_of = self._lives.trace(
            picked, downstream=downstream, depth=depth, limit=_MOST_STEPS_LIT, enters=is_drawn
        )
        self.every_step_lit &= found.complete
        for hop in found.hops:
            near, far = (self.cards[life_of[end]] for end in (hop.near, hop.far))
            source, target = (near, far) if downstream else (far, near)
            source.lit.add(source.field(hop.step.source.field))
            target.lit.add(target.field(hop.step.target.field))
            self._lit.append((source, target, hop.step))

    def fold(self, marks: Marks, *, unfolded: bool) -> None:
        """Choose each card's rows, and count its neighbours that are not drawn.

        With `unfolded`, the chosen dataset shows all its fields.
        """
        for card, downstream in self._sides:
            missing = sum(life not in self.cards for life in self._next_to(card.life, downstream))
            card.beyond["downstream" if downstream else "upstream"] = missing
        for source, target, _, links in self._edges():
            source.link(target, links)
        for card in self.cards.values():
            card.mark(marks)
            if card is self.chosen:
                card.fold(None if unfolded else _ROWS_OF_THE_CHOSEN)
            else:
                card.fold(_ROWS if len(self.cards) <= _CROWD else _ROWS_IN_A_CROWD)

    def _edges(self) -> Iterator[tuple[Card, Card, StoredLineage, tuple[StoredEdge, ...]]]:
        """Yield the source's card, the target's, the lineage and its column edges for each link."""
        for target in self.cards.values():
            for edge in self._lives.into(target.life):
                if source := self.cards.get(edge.source):
                    yield source, target, edge.lineage, edge.links
        # A name that is dropped now also stands for its ended lives, which have the edges.
        for edge in self._lives.out_of(self.chosen.life) if self.chosen.place.dropped else ():
            if edge.source not in self.cards and edge.target in self.cards:
                yield self.chosen, self.cards[edge.target], edge.lineage, edge.links

    def wires(self) -> tuple[list[dict[str, object]], bool]:
        """Return the wires between the cards' rows, and whether none was left out.

        Each pair of cards gets the same share of the limit. Highlighted wires are always drawn.
        """
        by_pair: dict[tuple[int, int], dict[_WireKey, Step]] = {}
        for source, target, lineage, links in self._edges():
            steps = by_pair.setdefault((source.number, target.number), {})
            for link in links:
                key = _key(source, link.source_field, target, link.target_field, link)
                if key not in steps:
                    ends = at(source.place, link.source_field), at(target.place, link.target_field)
                    steps[key] = step_of(lineage, link, *ends)
        share = max(_LEAST_WIRES_OF_A_PAIR, _MOST_WIRES // max(1, len(by_pair)))
        drawn = {key: step for of in by_pair.values() for key, step in list(of.items())[:share]}
        lit = {
            _key(source, step.source.field, target, step.target.field, step): step
            for source, target, step in self._lit
        }
        # The lit ones come last, to be drawn on top.
        drawn = {key: step for key, step in drawn.items() if key not in lit} | lit
        wires: list[dict[str, object]] = [
            {"from": key[:2], "to": key[2:4], "look": key[4], "lit": key in lit, "how": _how(step)}
            for key, step in drawn.items()
        ]
        return wires, all(len(steps) <= share for steps in by_pair.values())


def _key(source: Card, read: str, target: Card, written: str, how: StoredEdge | Step) -> _WireKey:
    look = "masking" if how.masking else _LOOKS.get(how.type, "tables")
    return source.number, source.row(read), target.number, target.row(written), look


def _how(step: Step) -> dict[str, object]:
    names = ("type", "subtype", "masking", "job", "producer", "storage")
    return {name: getattr(step, name) for name in names}
