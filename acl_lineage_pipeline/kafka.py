"""Connecting to Apache Kafka: what its receiver and its exporter share."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any, Literal

import attrs

from .component import Check, require
from .errors import ConfigError, KeyUnavailable
from .http import TlsConfig, is_loopback, read_secret_file, variable_name
from .settings import setting
from .text import first_line

__all__ = ["DEFAULT_TOPIC", "Connection", "ConnectionConfig", "topic_name"]

DEFAULT_TOPIC = "otlp_logs"

_BROKER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+):([0-9]{1,5})")
_TIMING = re.compile(r" \(after \d+ms in state [^)]*\)+$")
_PROBE_SECONDS = 10.0
_PROBE_STEP_SECONDS = 2.0


def topic_name(_config: object, _attribute: object, name: str) -> None:
    """A validator."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError("a topic's name has 1 to 249 letters, digits, `.`, `_` or `-`")


def _brokers(_config: object, _attribute: object, brokers: Sequence[str]) -> None:
    matches = [_BROKER.fullmatch(broker) for broker in brokers]
    if not matches or not all(match and 0 < int(match[2]) < 65536 for match in matches):
        raise ValueError("expected a list of host:port, such as [kafka-1:9092, kafka-2:9092]")


@attrs.frozen(kw_only=True)
class SaslConfig:
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = setting(doc="How to sign in.")
    username: str = setting(doc="The user.")
    password_env: str | None = setting(
        None, doc="The variable that holds the password.", validator=variable_name
    )
    password_file: str | None = setting(
        None, doc="A file that holds the password; read again after a refusal."
    )

    def __attrs_post_init__(self) -> None:
        if bool(self.password_env) == bool(self.password_file):
            raise ValueError("give one of `password_env` and `password_file`")

    def password(self) -> str:
        if self.password_file:
            try:
                password = read_secret_file(self.password_file)
            except KeyUnavailable as error:
                raise ConfigError(f"auth.sasl.password_file: {error}") from None
        else:
            password = os.environ.get(self.password_env or "", "").strip()
        if not password or not password.isprintable():
            source = "password_file" if self.password_file else "password_env"
            raise ConfigError(f"auth.sasl.{source}: the password is empty or not one line of text")
        return password


@attrs.frozen(kw_only=True)
class KafkaAuthConfig:
    sasl: SaslConfig | None = setting(None, doc="Sign in with a user and a password.")


@attrs.frozen(kw_only=True, slots=False)  # no slots, so that it can be one of two bases
class ConnectionConfig:
    brokers: tuple[str, ...] = setting(
        ("localhost:9092",), doc="Brokers to ask first, as host:port.", validator=_brokers
    )
    client_id: str = setting("acl-lineage", doc="The name in the brokers' logs and quotas.")
    tls: TlsConfig | None = setting(None, doc="Present, even if empty: connect with TLS.")
    auth: KafkaAuthConfig = setting(KafkaAuthConfig(), doc="How to sign in.")

    def __attrs_post_init__(self) -> None:
        sasl = self.auth.sasl
        if sasl is None or self.tls is not None:
            return
        # A broker on loopback may name others that are not, and PLAIN would tell them all.
        if sasl.mechanism == "PLAIN":
            raise ValueError("the mechanism PLAIN sends the password as it is: add `tls`")
        if not all(is_loopback(broker.rpartition(":")[0]) for broker in self.brokers):
            raise ValueError("`auth.sasl` needs `tls` for a broker that is not on loopback")


class Connection:
    """Makes librdkafka's clients, and takes their logs and errors. Any thread may use it."""

    def __init__(self, config: ConnectionConfig, logger: logging.Logger) -> None:
        self.last_error: str | None = None
        self._config = config
        self._logger = logger
        self._password = ""
        self._refused = False

    def open(self, kind: Literal["Consumer", "Producer"], settings: dict[str, Any]) -> Any:
        """A new client. It reads files and may raise `ConfigError`, but waits for no broker."""
        library = require("confluent_kafka", "kafka")
        common = {
            "bootstrap.servers": ",".join(self._config.brokers),
            "client.id": self._config.client_id,
            "enable.metrics.push": False,
            "socket.keepalive.enable": True,
            "log_level": 5,
            "logger": self,
            "error_cb": self.report,
        }
        try:
            return getattr(library, kind)(common | self._security() | settings)
        except library.KafkaException as error:
            raise ConfigError(self.describe(error)) from None

    def _security(self) -> dict[str, Any]:
        tls, sasl = self._config.tls, self._config.auth.sasl
        protocol = ("sasl_" if sasl else "") + ("ssl" if tls else "plaintext")
        settings: dict[str, Any] = {"security.protocol": protocol}
        if tls:
            tls.context()  # its errors name the setting
            settings |= {
                "ssl.endpoint.identification.algorithm": "https",
                "ssl.ca.location": tls.ca_file,
                "ssl.certificate.location": tls.cert_file,
                "ssl.key.location": tls.key_file or tls.cert_file,
            }
        if sasl:
            self._password = sasl.password()
            settings |= {
                "sasl.mechanism": sasl.mechanism,
                "sasl.username": sasl.username,
                "sasl.password": self._password,
            }
        return {name: value for name, value in settings.items() if value}

    def renew_password(self, client: Any) -> None:
        """If a broker has refused the password, give `client` the one that is there now."""
        sasl = self._config.auth.sasl
        if self._refused and sasl:
            self._refused = False
            try:
                password = sasl.password()
            except ConfigError as error:
                self._logger.warning("%s", error)
                return
            if password != self._password:
                self._password = password
                client.set_sasl_credentials(sasl.username, password)

    def describe(self, problem: Any) -> str:
        """A text, a `KafkaError` or an exception, as one line without the password."""
        if isinstance(problem, Exception) and problem.args and hasattr(problem.args[0], "str"):
            problem = problem.args[0]
        text = problem.str() if hasattr(problem, "str") else str(problem)
        return first_line(text.replace(self._password, "[REDACTED]") if self._password else text)

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        """librdkafka calls this as it would a logger."""
        if facility == "FAIL":  # `report` gets the same text
            level = logging.DEBUG
        self._logger.log(min(level, logging.WARNING), "librdkafka: %s", self.describe(text))

    def report(self, error: Any) -> None:
        """Take note of a `KafkaError` that librdkafka goes on after."""
        if error.name() == "_ALL_BROKERS_DOWN":  # it follows the errors that say why
            return
        self._refused |= error.name() == "_AUTHENTICATION"
        text = _TIMING.sub("", self.describe(error))
        if text != self.last_error:
            self.last_error = text
            self._logger.warning("%s", text)

    def probe(self, topics: Sequence[str]) -> list[Check]:
        """For `check`. It blocks; it joins no group and creates no topic."""
        errors: list[Any] = []
        settings = {"allow.auto.create.topics": False, "error_cb": errors.append}
        client = self.open("Producer", settings)
        failure = require("confluent_kafka", "kafka").KafkaException
        found: dict[str, Any] = {}
        for _ in range(round(_PROBE_SECONDS / _PROBE_STEP_SECONDS)):
            try:
                for topic in topics:
                    if topic not in found:
                        found |= client.list_topics(topic, _PROBE_STEP_SECONDS).topics
                return [*self._connected(), *(self._topic_check(found[name]) for name in topics)]
            except failure:
                client.poll(0)
                if any(error.name() in ("_AUTHENTICATION", "_SSL") for error in errors):
                    break
        return [self._failed(errors)]

    def _connected(self) -> list[Check]:
        return [
            Check("reachable", True, ", ".join(self._config.brokers)),
            Check("TLS", True, "certificate verified" if self._config.tls else "not used"),
            Check("password", True, "accepted" if self._config.auth.sasl else "none sent"),
        ]

    def _topic_check(self, topic: Any) -> Check:
        name = f"topic {topic.topic}"
        if topic.error:
            fix = "create the topic, and let this user describe it"
            return Check(name, False, self.describe(topic.error), fix)
        return Check(name, True, f"partitions: {len(topic.partitions)}")

    def _failed(self, errors: list[Any]) -> Check:
        by_name = {error.name(): self.describe(error) for error in errors}
        if detail := by_name.get("_AUTHENTICATION"):
            return Check("password", False, detail, "check `auth.sasl`")
        if detail := by_name.get("_SSL"):
            fix = "name the brokers' CA in `tls.ca_file`, and use a host that their certificate has"
            return Check("TLS", False, detail, fix)
        by_name.pop("_ALL_BROKERS_DOWN", None)
        detail = next(iter(by_name.values()), f"no answer within {_PROBE_SECONDS:g} s")
        fix = "check `brokers`, and whether that port wants `tls` or `auth.sasl`"
        return Check("reachable", False, detail, fix)
