"""The HELP text of each metric."""

DESCRIPTIONS = {
    "otelcol_process_uptime": "Seconds since the service started, when every counter was 0.",
    "otelcol_receiver_accepted_log_records": "Facts that were taken in.",
    "otelcol_receiver_refused_log_records": "Facts whose sender was told to try again.",
    "otelcol_receiver_failed_log_records": "Inputs that were no valid fact.",
    "otelcol_processor_incoming_items": "Facts that reached the processor.",
    "otelcol_processor_outgoing_items": "Facts that the processor passed on.",
    "otelcol_exporter_sent_log_records": "Facts that the backend took.",
    "otelcol_exporter_send_failed_log_records": "Facts that were rejected or given up on.",
    "otelcol_exporter_enqueue_failed_log_records": "Facts that were dropped at a full queue.",
    "otelcol_exporter_queue_size": "Facts that are waiting or in flight.",
    "otelcol_exporter_queue_capacity": "The most facts that the queue holds.",
    "acl_lineage_problems": "What is wrong now, as `acl-lineage status` lists it.",
    "acl_lineage_config_reloads": "Reloads that took effect.",
    "acl_lineage_config_reload_failed": "1 while the last reload has failed.",
    "acl_lineage_pipeline_definitions": "Datasets with a definition or a DROP in force.",
    "acl_lineage_pipeline_definitions_evicted": "Live datasets that memory had no room for.",
    "acl_lineage_pipeline_stale": "Definitions that were older than the one in force.",
}

# By the number's key in a component's status.
_BY_KEY = {
    "accepted": DESCRIPTIONS["otelcol_receiver_accepted_log_records"],
    "refused": DESCRIPTIONS["otelcol_receiver_refused_log_records"],
    "invalid": DESCRIPTIONS["otelcol_receiver_failed_log_records"],
    "ignored": "Inputs that did not claim to be facts.",
    "unauthorized": "Requests with a missing or wrong token.",
    "bytes_in_flight": "Bytes of the requests that are not yet answered.",
    "facets_dropped": "Facets that were neither read nor kept.",
    "incoming": DESCRIPTIONS["otelcol_processor_incoming_items"],
    "dropped": "Facts that the processor filtered out.",
    "failed": "Facts that were withheld because the processor raised an error.",
    "unreadable": "Statements that were removed because they have no single reading.",
    "events": "Facts that the exporter was given.",
    "sent": DESCRIPTIONS["otelcol_exporter_sent_log_records"],
    "skipped": "Facts that the exporter cannot carry, or that a tightened filter removed.",
    "rejected": "Facts that the backend refused for good.",
    "retried": "Tries after the first.",
    "lost_queue": DESCRIPTIONS["otelcol_exporter_enqueue_failed_log_records"],
    "lost_retries": "Facts that were given up on after their retries.",
    "lost_key": "Facts that were given up on because there was no key to send.",
    "lost_stopped": "Facts that were left in memory at a stop.",
    "parent_dropped": "Facts whose parent run could not be sent.",
    "queue_fill": DESCRIPTIONS["otelcol_exporter_queue_size"],
    "queue_capacity": DESCRIPTIONS["otelcol_exporter_queue_capacity"],
    "queue_bytes": "Bytes that the queue holds.",
    "queue_max_bytes": "The most bytes that the queue holds.",
    "queue_age": "Seconds that the oldest queued fact has waited.",
    "dead_letters": "Facts that could not be delivered, and wait for a retry or a discard.",
    "drift": "Datasets that the last reconcile found different.",
    "reconcile_age": "Seconds since the last reconcile.",
    "size": "Bytes in the store.",
}


def describe(kind: str, key: str) -> str:
    """Return the HELP text for the number `key` in the status of a `kind`, such as "exporter"."""
    return _BY_KEY.get(key) or f"The number `{key}` in the {kind}'s status."
