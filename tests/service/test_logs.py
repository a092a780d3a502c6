from acl_lineage_pipeline._service import logs


def test_repeats_are_limited_and_then_accounted_for(caplog, monkeypatch):
    log = logs.ComponentLogger("exporters", "x")
    for number in range(50):
        log.error("lost: %s", number)
    log.error("something else")
    monkeypatch.setattr(logs, "_WINDOW_SECONDS", 0)
    log.error("lost: %s", "again\nFORGED")
    assert caplog.messages[19:] == [
        "lost: 19",
        "something else",
        "lost: again\\nFORGED (30 like it were not logged)",
    ]
