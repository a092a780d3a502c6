"""Asks the brokers about topics: once for `doctor`, or repeatedly for the status."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from ..component import Check, require
from ..errors import ConfigError

_STEP_SECONDS = 2.0
_WATCH_SECONDS = 2.0
_PATIENCE_SECONDS = 5.0
_POLICY_SECONDS = 60.0  # how long a topic's cleanup policy is believed
_DECISIVE = ("_AUTHENTICATION", "_SSL", "_ALL_BROKERS_DOWN")


@attrs.frozen
class Topic:
    """A topic as the brokers describe it."""

    check: Check
    partitions: tuple[int, ...] = ()
    id: str = ""
    """It differs for a topic that was deleted and made again. Empty where the brokers give none."""


@attrs.frozen
class Survey:
    """The topics by name, or why the brokers could not be asked."""

    topics: Mapping[str, Topic] = attrs.Factory(dict)
    failure: Check | None = None

    @property
    def problems(self) -> list[str]:
        if self.failure:
            return [self.failure.detail]
        checks = (topic.check for topic in self.topics.values())
        return [f"{check.name}: {check.detail}" for check in checks if not check.ok]


class Surveyor:
    """An admin client that joins no group and creates no topic. Its calls block."""

    def __init__(
        self,
        open_admin: Callable[[dict[str, Any]], Any],
        describe: Callable[[Any], str],
        topics: Sequence[str],
    ) -> None:
        self._open_admin = open_admin
        self._describe = describe
        self._names = topics
        self._library = require("confluent_kafka", "kafka")
        self._admin: Any = None
        self._errors: list[Any] = []
        self._compacted: dict[str, tuple[bool, float]] = {}

    def look(self, patience: float) -> Survey:
        """Describe the topics, trying for up to `patience` seconds.

        It raises `ConfigError` if a certificate or a password cannot be read.
        """
        if self._admin is None:
            settings = {"allow.auto.create.topics": False, "error_cb": self._errors.append}
            self._admin = self._open_admin(settings)
        self._admin.poll(0)
        self._errors.clear()
        topics: dict[str, Topic] = {}
        deadline = time.monotonic() + patience
        while True:
            try:
                for name in self._names:
                    topics[name] = topics.get(name) or self._topic(name)
                return Survey(topics)
            except self._library.KafkaException:
                self._admin.poll(0)
            if time.monotonic() > deadline or any(e.name() in _DECISIVE for e in self._errors):
                self.close()  # the next one reads the password and the certificates anew
                return Survey(failure=self._failure(patience))

    def knows_group(self, group: str) -> bool:
        """Whether the brokers say that they have this consumer group."""
        if self._admin is None:
            return False
        found = _answer(self._admin.describe_consumer_groups([group], request_timeout=10))
        return found is not None and found.state.name != "DEAD"

    def close(self) -> None:
        self._admin = None

    def _topic(self, name: str) -> Topic:
        cluster = self._admin.list_topics(name, _STEP_SECONDS)
        found, title = cluster.topics[name], f"topic {name}"
        if found.error:
            fix = "create the topic, and let this user describe it"
            return Topic(Check(title, False, self._describe(found.error), fix))
        partitions = tuple(sorted(found.partitions))
        check = Check(title, True, f"partitions: {len(partitions)}")
        if cluster.controller_id not in cluster.brokers:  # the other questions go to it
            return Topic(check, partitions)
        if self._is_compacted(name):
            detail = "it is compacted, which deletes all but the last fact of each key"
            check = Check(title, False, detail, "set the topic's cleanup.policy to delete")
        names = self._library.TopicCollection([name])
        described = _answer(self._admin.describe_topics(names, request_timeout=_STEP_SECONDS))
        identity = str(described.topic_id) if described else ""
        return Topic(check, partitions, identity if identity.strip("A") else "")  # A is zero

    def _is_compacted(self, name: str) -> bool:
        compacted, expires = self._compacted.get(name, (False, 0.0))
        if time.monotonic() >= expires:
            resource = require("confluent_kafka.admin", "kafka").ConfigResource("topic", name)
            settings = _answer(self._admin.describe_configs([resource], request_timeout=5)) or {}
            policy = settings.get("cleanup.policy")
            compacted = bool(policy and "compact" in (policy.value or ""))
            self._compacted[name] = compacted, time.monotonic() + _POLICY_SECONDS
        return compacted

    def _failure(self, patience: float) -> Check:
        by_name = {error.name(): self._describe(error) for error in self._errors}
        if detail := by_name.get("_AUTHENTICATION"):
            return Check("password", False, detail, "check `auth.sasl`")
        if detail := by_name.get("_SSL"):
            fix = "name the brokers' CA in `tls.ca_file`, and use a host that their certificate has"
            return Check("TLS", False, detail, fix)
        by_name.pop("_ALL_BROKERS_DOWN", None)
        # Of a timeout, librdkafka guesses that the broker is too old.
        if causes := [text for text in by_name.values() if "timed out" not in text.lower()]:
            fix = "check `brokers`, and whether that port wants `tls` or `auth.sasl`"
            return Check("reachable", False, causes[0], fix)
        fix = "check `brokers`; see whether a broker hangs, or a firewall drops its packets"
        return Check("reachable", False, f"the brokers gave no answer within {patience:g} s", fix)


def _answer(futures: Mapping[Any, Any]) -> Any:
    """Wait for an admin request. Return `None` if it is forbidden or not supported."""
    with contextlib.suppress(require("confluent_kafka", "kafka").KafkaException):
        return next(iter(futures.values())).result()
    return None


class TopicWatch:
    """Describes the topics every few seconds on a thread, as an idle client notices no outage."""

    def __init__(self, surveyor: Surveyor, logger: logging.Logger) -> None:
        self.latest: Survey | None = None
        self._surveyor = surveyor
        self._logger = logger
        self._looking = threading.Lock()
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="acl-lineage-kafka-watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def trouble(self, last_error: str | None) -> str | None:
        """Return the likeliest cause of a stall: the brokers, the client's error, or a topic."""
        survey = self.latest or Survey()
        problem = "; ".join(survey.problems) or None
        return problem if survey.failure else last_error or problem

    def look(self) -> Survey:
        """Describe the topics now, log any new problem, and keep the result as `latest`."""
        with self._looking:
            try:
                survey = self._surveyor.look(_PATIENCE_SECONDS)
            except ConfigError as error:
                survey = Survey(failure=Check("setup", False, str(error)))
            known = self.latest.problems if self.latest else []
            for problem in survey.problems:
                if problem not in known and not self._stopped.is_set():
                    self._logger.warning("%s", problem)
            self.latest = survey
        return survey

    def knows_group(self, group: str) -> bool:
        with self._looking:
            return self._surveyor.knows_group(group)

    def _run(self) -> None:
        self.look()
        while not self._stopped.wait(_WATCH_SECONDS):
            self.look()
        with self._looking:
            self._surveyor.close()
