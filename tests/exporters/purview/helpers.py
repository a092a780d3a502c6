from tests.backends.scenario import Edge, started
from tests.exporters.marquez.driving import Driver


def stored(purview, type_name):
    nodes = purview.store.nodes.values()
    return [node for node in nodes if (node.type, node.status) == (type_name, "ACTIVE")]


def view(backend, name="v", **more):
    world = backend.world
    edges = [Edge("id", world.pg("orders"), "id")]
    return world.define(world.virtual(f"shop.main.{name}"), ["id"], edges, **more)


def outcome(backend, rows):
    """The exporter's status once it has tried to deliver `rows`."""
    backend.settings["retry_on_failure"] = {
        "initial_interval": 0.001,
        "max_retries": 3,
        "on_refused_key": "reject",
    }
    with started(backend) as submit:
        return submit(rows)


def doctor(backend):
    """The failed checks, each with its detail."""
    checks = Driver(backend).call(lambda exporter: exporter.check())
    assert checks
    assert all(check.ok or check.fix for check in checks)
    return {check.name: check.detail for check in checks if not check.ok}
