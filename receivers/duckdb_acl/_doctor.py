"""What `acl-lineage doctor` asks a node."""

from collections.abc import AsyncIterator

from acl_lineage_pipeline.component import Check

from ._node import TURN_ON, Node
from ._sessions import (
    DrainingError,
    NodeError,
    NoRightsError,
    NotLoadedError,
    SignInError,
    WrongGroupError,
)

# A node whose door is open refuses a bare `ACL ADMIN`, but not the function.
_GRANT = "on the node's own connection: SELECT acl_grant_admin('<role>', 'passthrough')"


async def examine(name: str, node: Node) -> list[Check]:
    """The findings for one node, up to the first question that it does not answer."""
    checks = []
    try:
        async for check in _findings(node):
            checks.append(check)  # those before a failure are kept
    except NodeError as error:
        checks.append(_diagnosis(error))
    finally:
        await node.session.close()
    return [Check(c.name, c.ok, f"{name}: {c.detail}", "" if c.ok else c.fix) for c in checks]


async def _findings(node: Node) -> AsyncIterator[Check]:
    status = await node.status()
    yield Check("reachable", True, "the node answers")
    if (await node.vitals()).draining:
        raise DrainingError
    yield Check("rights", True, "the lineage functions may be called")
    yield Check("level", status != "off", "off" if status == "off" else "on", TURN_ON)
    size, namespace = await node.settings()
    fix = "SET GLOBAL acl_lineage_namespace = 'acl://prod' (on a cluster: ACL CLUSTER SET)"
    yield Check("namespace", bool(namespace), namespace or "none", fix)

    largest = await node.largest_catalog()
    detail = f"{size} facts" + (f"; the largest catalog has {largest} objects" if largest else "")
    fix = f"SET GLOBAL acl_lineage_buffer = {max(10_000, 2 * largest)}"
    yield Check("ring size", size >= max(1, largest), detail, fix)


def _diagnosis(error: NodeError) -> Check:
    text = str(error)
    if isinstance(error, NoRightsError):
        return Check("rights", False, text, _GRANT)
    if isinstance(error, WrongGroupError):
        return Check("resource group", False, text, "add the token's role to the node's group")
    if isinstance(error, DrainingError):
        return Check("draining", False, text, "wait for the node to restart or resume")
    if isinstance(error, SignInError):
        return Check("token", False, text, "check `auth`, and that the node trusts the issuer")
    if isinstance(error, NotLoadedError):
        return Check("extension", False, text, "LOAD acl on the node")
    if "handshake" in text:
        return Check("TLS", False, text, "name the CA of the door's certificate in `tls.ca_file`")
    return Check("reachable", False, text, "check `endpoints`, and that the door is open")
