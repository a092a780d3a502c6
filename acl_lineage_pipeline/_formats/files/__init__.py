"""The parts of `acl_lineage_pipeline.files`: bytes, then text, then one framing a form."""
