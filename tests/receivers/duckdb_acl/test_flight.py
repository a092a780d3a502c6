"""Tokens, TLS, sessions, and what `doctor` says of them."""

import socket
import sys
import threading
from pathlib import Path

import pytest
import trustme

from acl_lineage_pipeline._net.oidc import OidcConfig
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.http import TlsConfig
from acl_lineage_pipeline.receivers.duckdb_acl._config import DuckdbAclConfig, NodeAuthConfig
from tests.receivers.duckdb_acl.bench import until, writes
from tests.standins.door import Door
from tests.standins.node import Node
from tests.standins.tresor import CLIENT_ID


async def failures(bench, **settings):
    return {check.name: check for check in await bench.build(**settings).check() if not check.ok}


async def test_one_session_serves_every_poll_and_a_lost_one_costs_nothing(bench, node):
    await bench.attach()
    await bench.looks()
    assert len(bench.door.sessions) == 1
    bench.door.sessions.clear()
    node.emit(writes([1]))
    assert await bench.got(1) == [1]
    assert +bench.counters == {}
    await bench.stop()
    await until(lambda: not bench.door.sessions)


async def test_a_draining_node_is_tried_until_it_takes_sessions(bench, node):
    node.draining = True
    node.emit(writes([1]))
    await bench.start()
    await until(lambda: "draining" in (bench.node_status["last_error"] or ""))
    node.draining = False
    assert await bench.got(1) == [1]


async def test_a_drain_finds_us_gone_with_every_fact(bench, node):
    await bench.attach()
    node.flush = lambda: node.emit(writes([1])) or True  # it was still with the node's worker
    node.draining = True
    await until(lambda: not bench.door.sessions)
    assert bench.numbers == [1]
    await until(lambda: "draining" in (bench.node_status["last_error"] or ""))
    bench.door.restart_node()
    node.emit(writes([2]))
    assert await bench.got(2) == [1, 2]


async def test_a_drain_ends_a_resend_and_its_session(bench, node):
    go_on = threading.Event()
    node.catalogs, node.flush = {"shop": 2}, lambda: False
    node.resend_burst, node.between_bursts = 1, go_on.wait
    try:
        await bench.start(bootstrap=True)
        await until(lambda: bench.definitions)
        node.draining = True
        await bench.bootstrap_is("waiting: the node is draining")
        await until(lambda: not bench.door.sessions)
    finally:
        go_on.set()


async def test_a_full_queue_does_not_hold_a_session_open(bench, node, monkeypatch):
    monkeypatch.setattr("acl_lineage_pipeline.receivers.duckdb_acl._receiver._LINGER", 0.1)
    await bench.attach()
    bench.room.clear()
    node.emit(writes([1]))
    await until(lambda: bench.waiting and not bench.door.sessions)
    bench.room.set()
    node.emit(writes([2]))
    assert await bench.got(2) == [1, 2]


@pytest.mark.parametrize("cap", [1, 1000])
async def test_every_fact_arrives_under_a_cap_on_result_rows(bench, node, cap):
    node.max_result_rows, node.buffer, node.catalogs = cap, 5000, {"a": 1, "b": 1}
    await bench.start(bootstrap=True)
    await bench.bootstrap_is("sent 2")
    for start in (0, 900):
        node.emit(writes(range(start, start + 900)))
        await bench.got(start + 900)
    assert (bench.numbers, node.resends) == ([*range(1800)], ["a", "b"])
    assert await failures(bench) == {}


async def test_a_replaced_ca_file_is_used_and_half_of_one_is_not(bench, node, ca_file):
    await bench.attach()
    Path(ca_file).write_text("-----BEGIN CERT")
    bench.door.sessions.clear()
    node.emit(writes([1]))
    assert await bench.got(1) == [1]
    bench.door.close()
    bench.door.authority = trustme.CA()
    bench.door.authority.cert_pem.write_to_path(ca_file)
    bench.door.open()
    node.emit(writes([2]))
    assert await bench.got(2) == [1, 2]


async def test_a_replaced_token_file_is_read_when_the_old_token_is_refused(bench, node, tmp_path):
    file = tmp_path / "token"
    file.write_text("node-token\n")
    await bench.attach(auth=NodeAuthConfig(token_file=str(file)))
    file.write_text("second-token\n")
    bench.door.accepts = "second-token".__eq__
    node.emit(writes([1]))
    assert await bench.got(1) == [1]
    assert bench.node_status["last_error"] is None


async def test_tokens_from_an_issuer_are_fetched_once_and_again_when_refused(bench, node, issuer):
    bench.door.accepts = issuer.tokens.__contains__
    oidc = OidcConfig(
        issuer=issuer.url, client_id=CLIENT_ID, client_secret_env="CLIENT_SECRET", audience="acl"
    )
    await bench.attach(auth=NodeAuthConfig(oidc=oidc), bootstrap=True)
    await bench.bootstrap_is("sent")
    assert [*issuer.tokens.values()] == [{"grant_type": "client_credentials", "audience": "acl"}]
    issuer.tokens.clear()
    node.emit(writes([1]))
    assert await bench.got(1) == [1]


async def test_a_token_that_the_node_echoes_is_cut_out(bench, node, caplog):
    def echo():
        raise ValueError("who is node-token?")

    node.status = echo
    await bench.start(bootstrap=True)
    assert "who is [REDACTED]?" in await bench.bootstrap_is("error")
    assert "node-token" not in caplog.text


async def test_plain_grpc_works_on_loopback(bench, node):
    node.emit(writes([1]))
    with Door(node) as door:
        await bench.attach(endpoints=(door.endpoint,))
        await bench.stop()
    assert bench.numbers == [1]


async def test_a_door_that_never_answers_times_out(bench):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"grpc://127.0.0.1:{silent.getsockname()[1]}"
        found = await failures(bench, endpoints=(endpoint,), timeout=0.1)
    assert [*found] == ["reachable"]


async def test_doctor_passes_a_healthy_node_and_makes_no_facts(bench, node):
    node.catalogs = {"shop": 900, "mart": 700}
    checks = await bench.build().check()
    assert [(check.name, check.ok) for check in checks] == [
        (name, True) for name in ("reachable", "rights", "level", "namespace", "ring size")
    ]
    assert node.resends == []


@pytest.mark.parametrize(
    ("part", "attribute", "value", "name", "fix"),
    [
        ("node", "level", "off", "level", "acl_lineage_level = 'on'"),
        ("node", "namespace", "", "namespace", "acl_lineage_namespace"),
        ("node", "catalogs", {"shop": 7000}, "ring size", "acl_lineage_buffer = 14000"),
        ("node", "buffer", 0, "ring size", "acl_lineage_buffer = 10000"),
        ("door", "scope", "manage", "rights", "SELECT acl_grant_admin('<role>', 'passthrough')"),
        ("door", "scope", None, "rights", "SELECT acl_grant_admin('<role>', 'passthrough')"),
        ("door", "group", "etl", "resource group", "the node's group"),
        ("door", "accepts", lambda token: False, "token", "`auth`"),
        ("node", "draining", True, "draining", "restart"),
    ],
)
async def test_doctor_names_what_to_fix(bench, request, part, attribute, value, name, fix):
    setattr(request.getfixturevalue(part), attribute, value)
    found = await failures(bench)
    assert [*found] == [name]
    assert fix in found[name].fix


async def test_doctor_finds_an_empty_variable_and_a_node_without_the_extension(bench):
    found = await failures(bench, auth=NodeAuthConfig(token_env="NO_SUCH_TOKEN"))
    assert "auth.token_env is empty" in found["token"].detail
    with Node(loaded=False) as bare:
        assert [*await failures(bench, objects={"db": bare.connection})] == ["extension"]


async def test_a_door_with_another_authoritys_certificate_gets_no_token(bench, node):
    tokens = []
    with Door(node, authority=trustme.CA(), accepts=tokens.append) as door:
        assert [*await failures(bench, endpoints=(door.endpoint,))] == ["TLS"]
    assert tokens == []


async def test_a_missing_ca_file_or_extra_stops_the_start(bench, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match=r"tls\.ca_file"):
        await bench.start(tls=TlsConfig(ca_file=str(tmp_path / "none.pem")))
    monkeypatch.setitem(sys.modules, "adbc_driver_flightsql", None)
    with pytest.raises(ConfigError, match=r"acl-lineage-pipeline\[flight\]"):
        await bench.start()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"endpoints": ()}, "one of `endpoints` and `connection`"),
        ({"connection": "db"}, "one of `endpoints` and `connection`"),
        ({"endpoints": (), "connection": "db"}, "not for `connection`"),
        ({"auth": None}, "needs `auth`"),
        ({"endpoints": ("grpc://node.example:1",)}, "loopback only"),
        ({"endpoints": ("grpc://127.0.0.1.example:1",)}, "loopback only"),
        ({"endpoints": ("grpc+tls://me:hunter2@node.example:1",)}, "no user, password"),
        ({"endpoints": ("https://node.example:1",)}, "expected grpc"),
        ({"endpoints": ("grpc+tls://node.example",)}, "expected grpc"),
        ({"endpoints": ("grpc+tls://a.example:1", "grpc+tls://A.example:1")}, "twice"),
    ],
)
def test_a_wrong_config_is_refused(settings, message):
    valid = {"endpoints": ("grpc://[::1]:1",), "auth": NodeAuthConfig(token_env="T")}
    with pytest.raises(ValueError, match=message) as refusal:
        DuckdbAclConfig(**valid | settings)
    assert "hunter2" not in str(refusal.value)
