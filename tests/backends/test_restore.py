"""A store that went back in time takes no catalog with it, and `forget` loses no race."""

import contextlib
import shutil

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._config.loader import load
from acl_lineage_pipeline._service.forgetting import Selection
from acl_lineage_pipeline._service.service import Service
from acl_lineage_pipeline.records import decode

from .scenario import Edge, Grant, config_of, see

GRANT = [("analyst", "select", ""), ("analyst", "visible", "ssn")]


class Site:
    """A store before one backend. Each call starts a service, and stops it again."""

    def __init__(self, backend, folder):
        self.backend, self.world = backend, backend.world
        self.state, self.copy = folder / "state", folder / "copy"

    def config(self, **settings):
        storage = {"file_storage": {"directory": str(self.state), "fsync": False}}
        return config_of(self.backend, extensions=storage, **settings)

    def send(self, *rows):
        with Pipeline.from_dict(self.config()) as pipeline:
            pipeline.submit(rows)
            assert pipeline.flush(240)

    @contextlib.asynccontextmanager
    async def service(self, **settings):
        service = Service(load([self.config(**settings)], needs=["exporters"]))
        await service.start()
        try:
            yield service
        finally:
            await service.stop()

    async def reconcile(self, **options):
        async with self.service() as service:
            await service.resend()
            [report] = await service.reconcile(**options)
        assert (report.error, report.failed) == (None, 0)
        return report

    def back_up(self):
        shutil.copytree(self.state, self.copy)

    def restore(self):
        shutil.rmtree(self.state)
        shutil.copytree(self.copy, self.state)


class History:
    """Facts before a backup, and facts after it that undo or add to each kind of thing."""

    def __init__(self, world):
        names = ("people", "dropped", "back", "report", "reloaded", "other")
        self.keys = people, dropped, back, report, reloaded, other = [
            world.virtual(f"shop.main.{name}") for name in names
        ]

        def table(key, columns=("id",), **more):
            return world.define(key, columns, kind="TABLE", **more)

        from_pg = [Edge("id", world.pg("people"), "id")]
        self.before = [
            world.define(people, ["id", "ssn", "old"], from_pg, tags=GRANT),
            *map(table, (dropped, back, report, reloaded, other)),
            world.drop(back),
            world.run("load", report, [Edge("id", people, "id")]),
            world.run("reload", reloaded, [Edge("id", people, "id")]),
        ]
        self.after = [
            world.define(people, ["id", "ssn", "new"], tags=[("auditor", "select", "")]),
            world.drop(dropped),
            table(back),
            world.run("top up", report, [Edge("id", other, "id")]),
            world.drop(reloaded),
            table(reloaded),
        ]
        self.resent = [self.after[0], self.after[2], self.after[5], self.before[3], self.before[5]]


@pytest.fixture
def site(backend, tmp_path):
    return Site(backend, tmp_path)


def shown(site, keys):
    return {key: site.backend.read(key) for key in keys}


async def test_a_restored_state_replaces_and_removes_nothing_newer(site):
    history = History(site.world)
    site.send(*history.before)
    site.back_up()
    site.send(*history.after)
    newer = shown(site, history.keys)
    site.restore()
    await site.reconcile()
    assert shown(site, history.keys) == newer

    site.send(*map(site.world.again, history.resent))
    await site.reconcile()
    assert shown(site, history.keys) == newer


async def test_new_facts_after_a_restore_arrive_and_bring_nothing_old_along(site):
    world, history = site.world, History(site.world)
    people, dropped, _, report, reloaded, other = history.keys
    site.send(*history.before)
    site.back_up()
    site.send(*history.after)
    untouched = shown(site, [people, dropped])
    site.restore()
    site.send(
        world.run("third", reloaded, [Edge("id", people, "id")]),
        world.run("failed", dropped, [], outcome="FAIL"),
        world.define(other, ["id", "ssn"], kind="TABLE", tags=GRANT, lifecycle=""),
        world.run("load", report, [Edge("id", people, "id")]),
    )
    assert shown(site, [people, dropped]) == untouched
    assert see(site.backend, reloaded).sources == {people}
    assert see(site.backend, report).sources == {people, other}
    assert Grant("analyst", "visible", "ssn") in see(site.backend, other).grants


async def test_a_restored_state_fills_an_empty_catalog_and_overwrites_when_told(doubled, tmp_path):
    site, history = Site(doubled, tmp_path), History(doubled.world)
    people, grant = history.keys[0], Grant("analyst", "visible", "ssn")
    site.send(*history.before)
    site.back_up()
    site.restore()
    doubled.remove_role_tag(people, grant)
    report = await site.reconcile()
    assert (report.drift, report.left) == (0, 1) and grant not in see(doubled, people).grants
    await site.reconcile(overwrite=True)
    assert grant in see(doubled, people).grants

    site.restore()
    doubled.wipe([*history.keys, doubled.world.pg("people")])
    await site.reconcile()
    assert grant in see(doubled, people).grants
    assert see(doubled, history.keys[3]).sources == {people}


async def test_a_reconcile_in_the_middle_of_forget_brings_nothing_back(site, monkeypatch):
    world = site.world
    keys = [world.virtual(f"hr.main.t{number}") for number in range(3)]
    reader = world.define(world.virtual("shop.main.v"), ["id"], [Edge("id", keys[0], "id")])
    async with site.service() as service:
        rows = [*(world.define(key, ["id"]) for key in keys), reader]
        await service.intake("test").submit(list(map(decode, rows)))
        [exporter] = service.exporters.values()
        forget, reports = exporter.forget, []

        async def forget_and_reconcile(datasets):
            await forget(datasets)
            reports.extend(await service.reconcile())

        monkeypatch.setattr(exporter, "forget", forget_and_reconcile)
        await service.forget(Selection(["hr.*"], []), from_backends=True)
    assert [bool(report.drift) for report in reports] == [True, False]
    assert all(seen is None or seen.dropped for seen in shown(site, keys).values())


async def test_a_catalog_whose_every_dataset_was_dropped_is_not_taken_for_empty(doubled, tmp_path):
    site, people = Site(doubled, tmp_path), doubled.world.virtual("shop.main.people")
    site.send(doubled.world.define(people, ["ssn"], tags=GRANT))
    site.back_up()
    site.send(doubled.world.drop(people))
    newer = doubled.read(people)
    site.restore()
    await site.reconcile()
    assert doubled.read(people) == newer
