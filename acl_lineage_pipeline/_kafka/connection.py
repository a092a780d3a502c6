"""Opens Kafka clients with TLS and SASL, for both the receiver and the exporter."""

import logging
import os
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import attrs

from .._net.reloading import Reloading
from .._text import first_line
from ..component import Check, require
from ..errors import ConfigError, KeyUnavailable
from ..http import TlsConfig, is_loopback, read_secret_file, variable_name
from ..settings import setting
from .topics import Surveyor, TopicWatch

__all__ = ["DEFAULT_TOPIC", "Connection", "ConnectionConfig", "topic_name"]

DEFAULT_TOPIC = "otlp_logs"

_BROKER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+):([0-9]{1,5})")
_TIMING = re.compile(r" \(after \d+ms in state [^)]*\)+$")
_PROBE_SECONDS = 10.0
_TLS_CHECK_SECONDS = 1.0


def topic_name(_config: object, _attribute: object, name: str) -> None:
    """Validate a setting that names a Kafka topic."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name) or name in (".", ".."):
        raise ValueError("a topic's name has 1 to 249 letters, digits, `.`, `_` or `-`")


def _brokers(_config: object, _attribute: object, brokers: Sequence[str]) -> None:
    matches = [_BROKER.fullmatch(broker) for broker in brokers]
    if not matches or not all(match and 0 < int(match[2]) < 65536 for match in matches):
        raise ValueError("expected a list of host:port, such as [kafka-1:9092, kafka-2:9092]")


@attrs.frozen(kw_only=True)
class SaslConfig:
    """A Kafka component's `auth.sasl`."""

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
        """Read the password from its file or variable, or raise `ConfigError`."""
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
    """A Kafka component's `auth`."""

    sasl: SaslConfig | None = setting(None, doc="Sign in with a user and a password.")


@attrs.frozen(kw_only=True, slots=False)  # no slots, so that it can be one of two bases
class ConnectionConfig:
    """The settings by which a component reaches and signs in to Kafka's brokers."""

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
        self._tls_files: Reloading[object] | None = None
        self._tls_in_use: object = None
        self._tls_check_at = 0.0

    def open(self, kind: Literal["Consumer", "Producer"], settings: dict[str, Any]) -> Any:
        """Create a client, or raise `ConfigError`. It reads files, but waits for no broker."""
        if tls := self._config.tls:
            files = (tls.ca_file, tls.cert_file, tls.key_file)
            self._tls_files = Reloading(files, tls.context)
            self._tls_in_use = self._tls_files.get()
        return self._open(getattr(require("confluent_kafka", "kafka"), kind), settings)

    def has_new_tls(self) -> bool:
        """Whether usable certificates have replaced those that the last client was opened with."""
        if self._tls_files is None or time.monotonic() < self._tls_check_at:
            return False
        self._tls_check_at = time.monotonic() + _TLS_CHECK_SECONDS
        return self._tls_files.get() is not self._tls_in_use

    def _surveyor(self, topics: Sequence[str]) -> Surveyor:
        own = Connection(self._config, self._logger)  # its password is renewed apart from ours
        admin = require("confluent_kafka.admin", "kafka").AdminClient
        return Surveyor(partial(own._open, admin), own.describe, topics)

    def watch(self, topics: Sequence[str]) -> TopicWatch:
        """Create a watcher that keeps asking the brokers about these topics, once started."""
        return TopicWatch(self._surveyor(topics), self._logger)

    def _open(self, client_class: Any, settings: dict[str, Any]) -> Any:
        library = require("confluent_kafka", "kafka")
        common = {
            "bootstrap.servers": ",".join(self._config.brokers),
            "client.id": self._config.client_id,
            "enable.metrics.push": False,
            "socket.keepalive.enable": True,
            "metadata.max.age.ms": 900_000,  # or it would shrink with the refresh interval
            "log_level": 5,
            "logger": self,
            "error_cb": self.report,
        }
        try:
            return client_class(common | self._security() | settings)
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
        """Format a text, a `KafkaError` or an exception as one line without the password."""
        if isinstance(problem, Exception) and problem.args and hasattr(problem.args[0], "str"):
            problem = problem.args[0]
        text = problem.str() if hasattr(problem, "str") else str(problem)
        text = _TIMING.sub("", text)
        return first_line(text.replace(self._password, "[REDACTED]") if self._password else text)

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        """Take a line of librdkafka's log, which calls this as it would a logger."""
        if facility == "FAIL":  # `report` gets the same text
            level = logging.DEBUG
        self._logger.log(min(level, logging.WARNING), "librdkafka: %s", self.describe(text))

    def report(self, error: Any) -> None:
        """Log a `KafkaError` that is not fatal, and keep it as `last_error`."""
        if error.name() == "_ALL_BROKERS_DOWN":  # it follows the errors that say why
            return
        self._refused |= error.name() == "_AUTHENTICATION"
        text = self.describe(error)
        if text != self.last_error:
            self.last_error = text
            self._logger.warning("%s", text)

    def probe(self, topics: Sequence[str]) -> list[Check]:
        """Check the brokers and topics for `doctor`. It blocks, and joins and creates nothing."""
        survey = self._surveyor(topics).look(_PROBE_SECONDS)
        if survey.failure:
            return [survey.failure]
        return [*self._connected(), *(topic.check for topic in survey.topics.values())]

    def _connected(self) -> list[Check]:
        return [
            Check("reachable", True, ", ".join(self._config.brokers)),
            Check("TLS", True, "certificate verified" if self._config.tls else "not used"),
            Check("password", True, "accepted" if self._config.auth.sasl else "none sent"),
        ]
