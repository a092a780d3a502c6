"""What `acl-lineage doctor` asks a node."""

from collections.abc import AsyncIterator

from acl_lineage_pipeline.component import Check

from ._config import DuckdbAclConfig
from ._node import TURN_ON, Node
from ._platform import Platform
from ._policy import read_catalog, remedy
from ._sessions import (
    DrainingError,
    NodeError,
    NoRightsError,
    NotLoadedError,
    NotReadyError,
    SignInError,
    WrongGroupError,
)

# A node whose door is open refuses a bare `ACL ADMIN`, but not the function.
_MAP = "MAP CLAIM '<value>' FROM CLIENT <client> TO ROLE <role>"
_SET_NAMESPACE = "SET GLOBAL acl_lineage_namespace = 'acl://prod'"
_GRANT = f"on the node's own connection: SELECT acl_grant_admin('<role>', 'passthrough'); {_MAP}"


async def examine(name: str, node: Node, config: DuckdbAclConfig) -> list[Check]:
    """Check one node, and stop at the first question that it does not answer."""
    checks = []
    try:
        async for check in _findings(node, config):
            checks.append(check)  # those before a failure are kept
    except NodeError as error:
        checks.append(_diagnosis(error))
    finally:
        await node.session.close()
    return [Check(c.name, c.ok, f"{name}: {c.detail}", "" if c.ok else c.fix) for c in checks]


async def _findings(node: Node, config: DuckdbAclConfig) -> AsyncIterator[Check]:
    if config.facts:
        async for check in _fact_findings(node):
            yield check
    if config.policy:
        yield await _policy_finding(Platform(node.session))


async def _policy_finding(platform: Platform) -> Check:
    """Read the whole policy once, and say whether that worked or what to grant."""
    try:
        namespace, _ = await platform.namespace_and_time()
        count = 0
        for catalog, listing in (await platform.listings()).items():
            count += len(await read_catalog(platform, namespace, catalog, listing))
    except NodeError as error:
        if isinstance(error, NotReadyError) and not remedy(error):
            return Check("policy", False, str(error), _diagnosis(error).fix)
        fix = remedy(error) or "upgrade the node or this service, or set `policy: false`"
        return Check("policy", False, str(error), fix)
    return Check("policy", True, f"the grants on {count} objects and aliases can be read")


async def _fact_findings(node: Node) -> AsyncIterator[Check]:
    """Check the rights and settings that reading facts needs."""
    status = await node.status()
    yield Check("reachable", True, "the node answers")
    if (await node.vitals()).draining:
        raise DrainingError
    yield Check("rights", True, "the lineage functions may be called")
    yield Check("level", status != "off", "off" if status == "off" else "on", TURN_ON)
    size, namespace = await node.settings()
    yield Check("namespace", bool(namespace), namespace or "none", _SET_NAMESPACE)

    largest = await node.largest_catalog()
    detail = f"{size} facts" + (f"; the largest catalog has {largest} objects" if largest else "")
    fix = f"SET GLOBAL acl_lineage_buffer = {max(10_000, 2 * largest)}"
    yield Check("ring size", size >= max(1, largest), detail, fix)


def _diagnosis(error: NodeError) -> Check:
    """Turn an error into a failed check, with its remedy."""
    text = str(error)
    if isinstance(error, NoRightsError):
        return Check("rights", False, text, _GRANT)
    if isinstance(error, WrongGroupError):
        return Check("resource group", False, text, "add the token's role to the node's group")
    if isinstance(error, DrainingError):
        return Check("draining", False, text, "wait for the node to restart or resume")
    if isinstance(error, SignInError):
        return Check(
            "token", False, text, f"check `auth`, that the node trusts the issuer, and: {_MAP}"
        )
    if isinstance(error, NotLoadedError):
        return Check("extension", False, text, "LOAD acl on the node")
    if "acl_lineage_namespace" in text:
        return Check("namespace", False, text, _SET_NAMESPACE)
    if "handshake" in text:
        return Check("TLS", False, text, "name the CA of the door's certificate in `tls.ca_file`")
    return Check("reachable", False, text, "check `endpoints`, and that the door is open")
