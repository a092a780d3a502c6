"""What `acl-lineage check` does: tries a change on a copy of production, and compares."""
