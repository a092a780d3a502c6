"""Apache Kafka as one KRaft node, librdkafka's mock broker, and a client for either."""

import contextlib
import signal
import subprocess
import uuid
from pathlib import Path

import attrs
import trustme
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.peers.process import free_port, maven_classpath, running, wait_until

USER, PASSWORD = "lineage", "password-that-must-never-show"
_QUIET = {"log_level": 0, "error_cb": lambda _: None}
_WAIT = 60
_JAVA = ["java", "-Xmx320m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]
_LOGIN = "org.apache.kafka.common.security"


@attrs.frozen
class Broker:
    address: str
    secure: dict[str, str] = attrs.Factory(dict)
    """The addresses of the listeners MUTUAL_TLS, SASL_SSL and SASL_PLAINTEXT."""
    folder: Path | None = None
    """Holds ca.pem and client.pem. A mock has none."""
    process: subprocess.Popen | None = None

    def _settings(self, more=None):
        return {"bootstrap.servers": self.address, **_QUIET, **(more or {})}

    def admin(self):
        return AdminClient(self._settings())

    def new_topic(self, partitions=4, name=None, config=None):
        """A mock's topics always have four partitions."""
        name, admin = name or f"facts-{uuid.uuid4().hex[:8]}", self.admin()
        if self.folder:
            topic = NewTopic(name, partitions, 1, config=config or {})
            admin.create_topics([topic])[name].result(_WAIT)

        def has_leaders():
            found = admin.list_topics(name, _WAIT).topics[name].partitions.values()
            return len(found) == partitions and all(p.leader >= 0 for p in found)

        wait_until(has_leaders, f"the topic {name}")
        return name

    def delete_topic(self, name):
        admin = self.admin()
        admin.delete_topics([name])[name].result(_WAIT)
        wait_until(lambda: name not in admin.list_topics(timeout=_WAIT).topics, f"{name} to go")

    def add_partitions(self, name, total):
        admin = self.admin()
        admin.create_partitions([NewPartitions(name, total)])[name].result(_WAIT)
        wait_until(lambda: len(admin.list_topics(name, _WAIT).topics[name].partitions) == total)

    def delete_before(self, topic, partition, offset):
        """What retention does."""
        admin = self.admin()
        [deleted] = admin.delete_records([TopicPartition(topic, partition, offset)]).values()
        deleted.result(_WAIT)

    @contextlib.contextmanager
    def frozen(self):
        """The broker takes connections and answers nothing, for the length of the block."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def write_transaction(self, topic, messages, *, commit=True):
        producer = Producer(self._settings({"transactional.id": topic}))
        producer.init_transactions(_WAIT)
        producer.begin_transaction()
        for partition, value in messages:
            producer.produce(topic, value, partition=partition)
        producer.flush(_WAIT)
        (producer.commit_transaction if commit else producer.abort_transaction)(_WAIT)

    def write(self, topic, messages, settings=None, **fields):
        """`messages` are (partition, value)."""
        errors = []
        usual = {"enable.idempotence": True, "queue.buffering.max.messages": 0}
        producer = Producer(self._settings(usual | (settings or {})))
        for partition, value in messages:
            producer.produce(
                topic,
                value,
                partition=partition,
                on_delivery=lambda e, _: errors.append(e),
                **fields,
            )
        assert producer.flush(_WAIT) == 0
        assert not any(errors), errors

    @contextlib.contextmanager
    def consumer(self, topic, group):
        settings = {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
        consumer = Consumer(self._settings(settings | {"fetch.wait.max.ms": 20}))
        with contextlib.closing(consumer):
            numbers = consumer.list_topics(topic, _WAIT).topics[topic].partitions
            yield consumer, [TopicPartition(topic, number, 0) for number in sorted(numbers)]

    def read(self, topic):
        """Every message that the topic holds now."""
        messages, ended = [], set()
        with self.consumer(topic, "reader") as (consumer, partitions):
            consumer.assign(partitions)

            def at_the_end():
                for message in consumer.consume(10_000, 0):
                    if message.error():
                        ended.add(message.partition())
                    else:
                        messages.append(message)
                return len(ended) == len(partitions)

            wait_until(at_the_end, f"the end of {topic}")
        return messages

    def shares(self, group):
        """How many partitions each member has, by client id; empty while the group rebalances."""
        admin = self.admin()
        with contextlib.suppress(KafkaException):
            found = admin.describe_consumer_groups([group])[group].result(_WAIT)
            if found.state.name == "STABLE":
                return {m.client_id: len(m.assignment.topic_partitions) for m in found.members}
        return {}

    def committed(self, topic, group):
        """How many messages the group has committed, in all partitions."""
        with self.consumer(topic, group) as (consumer, partitions):

            def offsets():
                with contextlib.suppress(KafkaException):  # a new broker has no coordinator yet
                    return consumer.committed(partitions, _WAIT)

            positions = wait_until(offsets, f"the offsets of {group}")
        return sum(max(position.offset, 0) for position in positions)


@contextlib.contextmanager
def mock_broker():
    """It speaks Kafka's protocol but is not Kafka, and keeps only 5 MB of a partition."""
    owner = Producer({"test.mock.num.brokers": 1, **_QUIET})
    [broker] = owner.list_topics(timeout=_WAIT).brokers.values()
    yield Broker(f"{broker.host}:{broker.port}")


def install():
    return maven_classpath("kafka", "org.apache.kafka:kafka_2.13:4.1.0")


@contextlib.contextmanager
def kafka(folder):
    """Run the real broker in `folder` for the length of the block."""
    folder, java = Path(folder), [*_JAVA, install()]
    names = ("PLAINTEXT", "CONTROLLER", "MUTUAL_TLS", "SASL_SSL", "SASL_PLAINTEXT")
    ports = set()
    while len(ports) < len(names):
        ports.add(free_port())
    addresses = {name: f"127.0.0.1:{port}" for name, port in zip(names, ports, strict=True)}
    _write_certificates(folder)
    properties = folder / "server.properties"
    properties.write_text("".join(f"{k}={v}\n" for k, v in _properties(folder, addresses).items()))
    storage = [
        "kafka.tools.StorageTool",
        "format",
        "-t",
        "acl-lineage-test-peerA",
        "-c",
        properties,
    ]
    for bits in (256, 512):
        storage += ["--add-scram", f"SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"]
    formatted = subprocess.run([*java, *storage], capture_output=True, text=True)
    assert formatted.returncode == 0, formatted.stdout + formatted.stderr
    broker = Broker(addresses["PLAINTEXT"], addresses, folder)

    def ready():
        with contextlib.suppress(KafkaException):
            return broker.admin().list_topics(timeout=1).brokers

    command = [*java, "kafka.Kafka", properties]
    with running(command, log=folder / "kafka.log", ready=ready) as process:
        yield attrs.evolve(broker, process=process)


def _write_certificates(folder):
    from cryptography.hazmat.primitives import serialization as forms

    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    client = authority.issue_cert("client.test")
    client.private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    server = authority.issue_cert("127.0.0.1")
    key = forms.load_pem_private_key(server.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    (folder / "server.pem").write_bytes(pkcs8 + server.cert_chain_pems[0].bytes())


def _properties(folder, addresses):
    listeners = {name: f"{name}://{address}" for name, address in addresses.items()}
    protocols = {name: name for name in addresses} | {
        "CONTROLLER": "PLAINTEXT",
        "MUTUAL_TLS": "SSL",
    }
    logins = {
        "plain": f'{_LOGIN}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
        "scram-sha-256": f"{_LOGIN}.scram.ScramLoginModule required;",
        "scram-sha-512": f"{_LOGIN}.scram.ScramLoginModule required;",
    }
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
        "controller.listener.names": "CONTROLLER",
        "listeners": ",".join(listeners.values()),
        "advertised.listeners": ",".join(listeners.values()),
        "listener.security.protocol.map": ",".join(f"{n}:{p}" for n, p in protocols.items()),
        "log.dirs": folder / "data",
        "log.cleaner.enable": "false",
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.mutual_tls.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        **{
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
            for listener in ("sasl_ssl", "sasl_plaintext")
            for mechanism, login in logins.items()
        },
    }


if __name__ == "__main__":
    install()
