"""Facts from the ring of a running duckdb-acl node."""

from ._receiver import DuckdbAclReceiver

__all__ = ["DuckdbAclReceiver"]
