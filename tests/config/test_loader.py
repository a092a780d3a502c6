import contextlib
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from acl_lineage_pipeline import ConfigError
from acl_lineage_pipeline._config import tree
from acl_lineage_pipeline._config.describe import as_data
from acl_lineage_pipeline._config.loader import load
from tests.support import config_for

YAML = """\
receivers:
  otlp:
    protocols:
      http:
processors:
  sql:
exporters:
  openlineage:
    endpoint: https://lineage.example.com/base  # naïve
    timeout: 5
service:
  pipelines:
    logs:
      receivers: [otlp]
      processors: [sql]
      exporters: [openlineage]
"""


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def loaded(*texts, sets=()):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.yaml").write_bytes(text.encode() if type(text) is str else text)
        return load([f"{number}.yaml" for number in range(len(texts))], sets)

    return loaded


def exporter(config, name="openlineage"):
    return config.components["exporters"][name].config


def with_setting(line):
    return YAML.replace("timeout: 5", line)


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + YAML.encode(),
        YAML.encode("utf-16"),
        YAML.encode("utf-16-le"),
        YAML.encode("utf-16-be"),
        YAML.encode("cp1252"),
        YAML.replace("\n", "\r\n"),
        YAML.replace("\n", "\r"),
        YAML.replace("\n", " \t\n\t\n") + "\x1a",
        YAML.replace("\n  ", "\n\u00a0\u00a0"),
        f"---\n{YAML}---\n",
        YAML.replace(": ", ":\u00a0"),
    ],
)
def test_a_file_as_people_save_it(loaded, saved):
    assert loaded(saved).components == loaded(YAML).components


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_setting("timeot: 5"), "0.yaml:10: exporters::openlineage: unknown key `timeot`; did you mean `timeout`?"),
        (with_setting("endpoint: x"), "0.yaml:10: endpoint: repeated key; first at 0.yaml:9"),
        (with_setting("timeout: 1d"), "0.yaml:10: exporters::openlineage::timeout: expected a duration"),
        (with_setting("timeout: 0"), "0.yaml:10: exporters::openlineage::timeout: 'timeout' must be >="),
        (with_setting("batch: maybe"), "expected true or false"),
        (with_setting("compression: br"), "expected one of: none, gzip"),
        (with_setting("tls: {key_file: k}"), "`key_file` needs `cert_file`"),
        (with_setting("tls: {ca_file: ${env:X}}"), "put a ${...} reference in quotes"),
        (with_setting("path: ${env:X"), "never closed"),
        (with_setting("path: ${http:x}"), "a reference is"),
        (with_setting("path: ${file:none}"), "0.yaml:10: cannot read none"),
        (with_setting("path: é").encode("cp1252"), "0.yaml:10: this text is not UTF-8"),
        (with_setting("sending_queue: {storage: disk}"), "`disk` is not a file_storage"),
        (with_setting("auth: {secret: {name: k}}"), "needs a tresor extension"),
        (YAML.replace("  sql:", "\tsql:"), "spaces, not tabs"),
        (YAML.replace("  sql:", "  sqll:"), "0.yaml:6: processors::sqll: unknown processor `sqll`; did you mean `sql`?"),
        (YAML.replace("[sql]", "[sql, sql]"), "0.yaml:15: service::pipelines::logs: `sql` is listed twice"),
        (YAML.replace("[sql]", "[physical]"), "`physical` is not defined"),
        (YAML.replace("[otlp]", "[]"), "at least one of `receivers`"),
        (YAML.replace("logs:", "traces:"), "`logs` or `logs/name`"),
        (YAML.replace("  sql:", "  sql/a b:"), "an id is"),
        (YAML + "---\na: b", "a second YAML document"),
        (f"```yaml\n{YAML}```", "remove the ``` lines"),
        (with_setting('path: "\\Uaaaaaaaa"'), "escape"),
        (with_setting("path: !include x"), "0.yaml:10: tags are not read"),
        (with_setting("tls: {ca_file:x}"), "0.yaml:10: ca_file: put a space after the colon"),
        (with_setting("tls: {insecure: true}"), "an `http://` endpoint uses no TLS"),
        (with_setting("retry_on_failure: {max_elapsed_time: 0}"), "use `max_retries`"),
        (with_setting("retry_on_failure: {randomization_factor: 0}"), "remove it"),
        (with_setting("sending_queue: {enabled: true}"), "there is always a queue"),
        (YAML.replace("  sql:", "  batch:"), "batching is `batch_size`"),
        (YAML + "extensions: {health_check: }", "use `status`"),
        (YAML + "  telemetry: {metrics: {level: none}}", "the `telemetry` extension"),
        ("", "there is no pipeline"),
        ("- a", "expected a mapping"),
    ],
)  # fmt: skip
def test_an_error_names_the_place_and_the_cause(loaded, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        loaded(text)


@pytest.mark.parametrize(
    "line",
    [
        "api_key: hunter2",
        "auth: {api_key: hunter2}",
        "auth: hunter2",
        "auth: {api_key_env: hunter2.x-y}",
        "headers: {AUTHORIZATION: Bearer hunter2}",
        'headers: {X-A: "hunter2\\r\\nB: c"}',
        "headers: {X-A: hunter2: b}",
        "headers: {X-A:hunter2}",
        "headers: {X-A: *hunter2}",
        "headers: {X-A: !hunter2!x y}",
        "auth: {api_key:hunter2}",
        'auth: {api_key_env: "${env:KEY}"}',
        'auth: {api_key_file: "${env:KEY}"}',
        "proxy_url: ftp://me:hunter2@proxy",
    ],
)
def test_a_key_in_the_config_is_refused_and_not_repeated(loaded, monkeypatch, line):
    monkeypatch.setenv("KEY", "hunter2")
    with pytest.raises(ConfigError) as raised:
        loaded(with_setting(line))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url", ["https://me:hunter2@h", "https://me:hunter2/x@h", "http://h?hunter2"]
)
def test_a_url_with_a_password_is_refused_and_not_repeated(monkeypatch, url):
    monkeypatch.setenv("OPENLINEAGE_URL", url)
    for settings_ in ({"endpoint": url}, {}):
        with pytest.raises(ConfigError) as raised:
            load([config_for({"openlineage": settings_})], needs=[])
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "seconds"), [("5", 5), ("1.5s", 1.5), ("200ms", 0.2), ("1h30m", 5400), ("'7'", 7)]
)
def test_durations(loaded, text, seconds):
    assert exporter(loaded(with_setting(f"timeout: {text}"))).timeout == seconds


@pytest.mark.parametrize("text", ["on", "1:30", "0750", "1e3"])
def test_text_is_not_misread(loaded, text):
    assert exporter(loaded(with_setting(f"path: {text}"))).path == text


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${env:A}", "007"),
        ("${A}/x/${A}", "007/x/007"),
        ("$A$$", "$A$"),
        ("$${env:A}", "${env:A}"),
        ("${env:UNSET_HERE:-d}", "d"),
        ("x${env:EMPTY:-d}", "x"),
        ("${env:${env:WHICH}}", "007"),
    ],
)
def test_references(loaded, monkeypatch, written, value):
    for name, text in {"A": "007", "EMPTY": "", "WHICH": "A"}.items():
        monkeypatch.setenv(name, text)
    assert exporter(loaded(with_setting(f"path: {written}"))).path == value


def test_an_unset_variable_warns(loaded):
    config = loaded(with_setting("timeout: ${env:UNSET_HERE}"))
    assert config.warnings == ("0.yaml:10: the variable UNSET_HERE is not set",)
    assert exporter(config).timeout == 5


def test_an_unset_variable_in_a_processor_is_refused(loaded, tmp_path):
    (tmp_path / "rule.yaml").write_text("datasets: ['${env:UNSET_HERE}.*']")
    for rule in ("{datasets: ['${env:UNSET_HERE}.*']}", "'${file:rule.yaml}'"):
        text = YAML.replace("  sql:", f"  filter: {{exclude: [{rule}]}}").replace(
            "[sql]", "[filter]"
        )
        with pytest.raises(ConfigError, match="UNSET_HERE is not set; set it"):
            loaded(text)


def test_a_filter_in_no_pipeline_is_refused(loaded):
    with pytest.raises(ConfigError, match="yaml:7: processors::physical: it is in no pipeline"):
        loaded(YAML.replace("  sql:", "  sql:\n  physical:"))


def test_a_default_key_that_a_second_exporter_turns_off_warns(monkeypatch):
    def warnings(**settings_):
        named = {"endpoint": "https://lineage.example.com"}
        both = config_for({"openlineage": named | settings_, "marquez": named})
        return " ".join(load([both], needs=[]).warnings)

    monkeypatch.setenv("OPENLINEAGE_API_KEY", "k")
    assert "goes only where `auth` names it" in warnings()
    assert not warnings(auth={"api_key_env": "OPENLINEAGE_API_KEY"})


def test_a_file_can_be_a_whole_section(loaded, tmp_path):
    (tmp_path / "queue.yaml").write_text("queue_size: 7\nmax_size: 1.5MiB\n")
    config = loaded(with_setting("sending_queue: ${file:queue.yaml}"))
    queue = exporter(config).sending_queue
    assert (queue.queue_size, queue.max_size) == (7, 1_572_864)


def test_a_file_that_includes_itself_is_refused(loaded, tmp_path):
    (tmp_path / "loop.yaml").write_text("${file:loop.yaml}")
    with pytest.raises(ConfigError, match="without end"):
        loaded(with_setting("tls: ${file:loop.yaml}"))


def test_files_merge_and_set_comes_last(loaded):
    later = "exporters: {openlineage: {timeout: 6, batch: true}}\nprocessors: {}"
    config = loaded(YAML, later, sets=["exporters.openlineage.timeout=7s"])
    assert (exporter(config).timeout, exporter(config).batch) == (7, True)
    assert exporter(config).endpoint.endswith("/base")
    replaced = loaded(
        YAML.replace("  sql:", ""),
        sets=["service::pipelines::logs::processors=[sql/2]", "processors::sql/2="],
    )
    assert replaced.service.pipelines["logs"].processors == ("sql/2",)
    with pytest.raises(ConfigError, match="`sql` is not defined"):
        loaded(YAML, "processors:")


def test_anchors_and_merge_keys(loaded):
    text = YAML.replace("  openlineage:", "  openlineage: &base").replace(
        "[openlineage]", "[openlineage/b]"
    )
    text = text.replace("service:", "  openlineage/b: {<<: *base, timeout: 9}\nservice:")
    second = exporter(loaded(text), "openlineage/b")
    assert (second.timeout, second.endpoint) == (9, "https://lineage.example.com/base")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30)), "aliases"),
        ("a: &a [*a]", "nested deeper"),
        ("a: " + "[" * 5000, "nest"),
        ("#" * (2 << 20), "1 MiB"),
    ],
    ids=["bomb", "cycle", "deep", "large"],
)  # fmt: skip
def test_yaml_is_bounded(loaded, text, message):
    with pytest.raises(ConfigError, match=message):
        loaded(text)


def test_the_environments_defaults_hold_for_one_http_exporter_only(monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_URL", "https://default.example.com")
    alone = exporter(load([config_for({"openlineage": None, "debug": None})], needs=[]))
    assert (alone.endpoint, alone.auth.api_key_env) == (
        "https://default.example.com",
        "OPENLINEAGE_API_KEY",
    )
    named = {"endpoint": "https://other.example.com"}
    both = load([config_for({"openlineage": named, "marquez": named})], needs=[])
    assert exporter(both).auth.api_key_env is exporter(both, "marquez").auth.api_key_env is None
    with pytest.raises(ConfigError, match="`endpoint` is required"):
        load([config_for({"openlineage": None, "marquez": named})], needs=[])


def test_a_printed_config_loads_as_the_same_and_hides_headers(loaded):
    config = loaded(with_setting("headers: {X-Tenant: a$$b}"))
    assert loaded(yaml.safe_dump(as_data(config, redact=False))).components == config.components
    shown = as_data(config, redact=True)["exporters"]["openlineage"]
    assert shown["headers"] == {"X-Tenant": "[REDACTED]"}


@settings(max_examples=300)
@given(st.integers(0, len(YAML)), st.text("{}[]:,&*!<|>'\"\\%-?#$ \n\tUa0\0", max_size=12))
def test_any_edit_parses_or_is_a_config_error(at, inserted):
    with contextlib.suppress(ConfigError):
        assert tree.parse(YAML[:at] + inserted + YAML[at:], "x").place.startswith("x")


def test_fill_from_names_another_pipeline(loaded):
    second = "service: {pipelines: {logs/2: {receivers: [otlp], exporters: [openlineage]}}}"
    config = loaded(YAML, second, sets=["service.pipelines.logs.fill_from=logs/2"])
    assert config.service.pipelines["logs"].fill_from == "logs/2"
    with pytest.raises(ConfigError, match="`fill_from` must name another pipeline: logs/2"):
        loaded(YAML, second, sets=["service.pipelines.logs.fill_from=logs"])
