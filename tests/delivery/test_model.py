"""The lane beside a plain model of it, under any order of answers, reloads, stops and crashes."""

import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from acl_lineage_pipeline._delivery.crash_guard import CrashGuard
from acl_lineage_pipeline._storage import codec
from acl_lineage_pipeline.errors import Busy, Rejected, Retryable, Skipped
from tests.delivery.rig import Rig, define, dropping, exporter, holding, run

ROOM = 8
RETRIES = 1
WAIT = 100.0
NAMES = st.sampled_from("abc")
SHAPES = st.tuples(st.sampled_from(["define", "run", "run", "drop"]), NAMES, st.sets(NAMES))
ANSWERS = {
    "sent": None,
    "skipped": Skipped(),
    "rejected": Rejected("HTTP 400"),
    "outage": Retryable("no answer"),
    "failure": Retryable("HTTP 500", outage=False),
}


def reads(fact):
    return {source.name for source in fact.sources} - {fact.target.name}


class InMemory(RuleBasedStateMachine):
    stored = False

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.rig = Rig(self.home / "state")
        self.backend = holding()
        self.facts = {}
        self.queued = []
        self.ended = []
        self.resting = set()
        self.failures = Counter()
        self.books = Counter()
        self.defined = {}
        self.known = {}
        self.reloads = 0

    def settings_now(self):
        return exporter(
            self.backend,
            stored=self.stored,
            uses_definitions=self.strict,
            on_overflow=self.on_overflow,
            queue_size=ROOM,
            num_consumers=100 + self.reloads,
            max_retries=RETRIES,
            initial_interval=WAIT,
            max_interval=WAIT,
        )

    @initialize(
        strict=st.sampled_from([True, False]), on_overflow=st.sampled_from(["backpressure", "drop"])
    )
    def start(self, strict, on_overflow):
        self.strict, self.on_overflow = strict, on_overflow
        self.rig.start(self.settings_now())

    @rule(shapes=st.lists(SHAPES, min_size=1, max_size=4))
    def submit(self, shapes):
        batch = []
        for kind, name, sources in shapes:
            seq, build = len(self.facts) + 1, define if kind == "define" else run
            sources = sorted(sources - {name})
            self.facts[seq] = dropping(seq, name) if kind == "drop" else build(seq, name, sources)
            batch.append(self.facts[seq])
        if len(self.queued) + len(batch) > ROOM and self.on_overflow == "backpressure":
            with pytest.raises(Busy):
                self.rig.submit(*batch)
            return
        self.rig.submit(*batch)
        for fact in batch:
            self.note_definitions(fact)
            if len(self.queued) < ROOM:
                self.queued.append(fact.seq)
            else:
                self.books["lost_queue"] += 1

    def note_definitions(self, fact):
        name = fact.target.name
        if not fact.is_run:
            self.defined[name] = fact
        elif name in self.defined and self.defined[name].is_drop:
            del self.defined[name]
        names = reads(fact) | ({name} if fact.is_run else set())
        self.known[fact.seq] = {self.defined[name].seq for name in names & set(self.defined)}

    @precondition(lambda self: self.backend.held)
    @rule(choice=st.integers(0, ROOM), answer=st.sampled_from(["sent", "sent", *ANSWERS]))
    def answer(self, choice, answer):
        seq = sorted(self.backend.held)[choice % len(self.backend.held)]
        self.rig.answer(self.backend, seq, ANSWERS[answer])
        if answer in ("outage", "failure"):
            self.failures[seq] += answer == "failure" or not self.stored
            if self.failures[seq] <= RETRIES:
                self.resting.add(seq)
                return
            answer = "lost_retries"
        self.books[answer] += 1
        self.queued.remove(seq)
        self.ended.append((seq, answer))

    @precondition(lambda self: self.resting)
    @rule()
    def let_time_pass(self):
        self.rig.advance(WAIT)
        self.resting.clear()

    @rule()
    def reload(self):
        self.reloads += 1
        self.rig.reload(self.settings_now())
        self.resting.clear()

    def defines(self, fact):
        """A RENAME's run reads a dropped name, and counts as the definition of its target."""
        renames = any(self.facts[seq].is_drop for seq in self.known[fact.seq])
        return not fact.is_run or renames

    def must_wait(self, later, earlier):
        name = later.target.name
        overtakes_a_reader = later.is_drop or (self.strict and self.defines(later))
        return (
            name == earlier.target.name
            or (self.defines(earlier) and earlier.target.name in reads(later))
            or (overtakes_a_reader and name in reads(earlier))
        )

    @invariant()
    def exactly_what_may_go_is_in_flight(self):
        queued = [self.facts[seq] for seq in self.queued]
        free = {
            fact.seq
            for position, fact in enumerate(queued)
            if not any(self.must_wait(fact, earlier) for earlier in queued[:position])
        }
        assert set(self.backend.held) == free - self.resting

    @invariant()
    def each_goes_as_it_was_admitted(self):
        for seq in self.backend.held:
            delivery = self.backend.last_held[seq]
            assert delivery.fact == self.facts[seq]
            if self.strict:
                assert {fact.seq for fact in delivery.definitions.values()} == self.known[seq]

    @invariant()
    def the_books_are_right(self):
        assert self.rig.counts() == self.books + Counter(queue_fill=len(self.queued))

    def teardown(self):
        self.rig.close()
        shutil.rmtree(self.home)


class Stored(InMemory):
    stored = True

    def start_again(self):
        with mock.patch.object(CrashGuard, "start"):  # or two crashes would serialise the lane
            self.rig.start(self.settings_now())
        for per_run in (self.books, self.failures, self.resting):
            per_run.clear()
        assert len(self.rig.letters()) == sum(
            outcome in ("rejected", "lost_retries") for _, outcome in self.ended
        )

    @rule()
    def restart(self):
        self.start_again()

    @rule()
    def crash(self):
        """The next start sees the files as they are now, without the latest outcomes."""
        image = self.home / "image"
        with (
            closing(sqlite3.connect(self.rig.directory / "pipeline.db")) as live,
            closing(sqlite3.connect(image)) as copy,
        ):
            live.backup(copy)
            rows = copy.execute("SELECT body FROM queue ORDER BY id").fetchall()
        self.rig.stop()
        image.replace(self.rig.directory / "pipeline.db")
        on_disk = [codec.decode(body).seq for (body,) in rows]
        kept = len(self.ended) - (len(on_disk) - len(self.queued))
        assert on_disk == sorted(self.queued + [seq for seq, _ in self.ended[kept:]])
        self.queued, self.ended = on_disk, self.ended[:kept]
        self.start_again()


TestInMemory = InMemory.TestCase
TestInMemory.settings = settings(max_examples=25, stateful_step_count=40, phases=[Phase.generate])
TestStored = Stored.TestCase
TestStored.settings = settings(max_examples=15, stateful_step_count=40, phases=[Phase.generate])
