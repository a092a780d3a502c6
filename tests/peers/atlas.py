"""Apache Atlas, whose API Purview's Data Map offers, on Berkeley DB and Lucene.

2.1.0 is the newest server on Maven Central. It rewrites final fields by reflection, so it needs
Java 8: `JAVA8_HOME`, or else conda-forge's, installed with micromamba. Its search does not work
on Lucene; reads by name and by guid do not use it.
"""

import contextlib
import hashlib
import json
import os
import shutil
import socket
import subprocess
import zipfile
from pathlib import Path

import httpx

from tests.exporters.purview.builtin_types import BUILTIN_TYPES
from tests.peers.process import CACHE, free_port, running

VERSION = "2.1.0"
USER = PASSWORD = "admin"

_PROPERTIES = """
atlas.server.bind.address=127.0.0.1
atlas.enableTLS=false
atlas.graph.storage.backend=berkeleyje
atlas.graph.storage.directory={home}/graph
atlas.graph.storage.lock.wait-time=1
atlas.graph.index.search.backend=lucene
atlas.graph.index.search.directory={home}/index
atlas.search.freetext.enable=false
atlas.EntityAuditRepository.impl=org.apache.atlas.repository.audit.NoopEntityAuditRepository
atlas.notification.embedded=false
atlas.kafka.zookeeper.connect=127.0.0.1:{closed_port}
atlas.notification.consumer.disabled=true
atlas.authorizer.impl=none
atlas.authentication.method.kerberos=false
atlas.authentication.method.file=true
atlas.authentication.method.file.filename={home}/users.properties
atlas.rest-csrf.enabled=false
"""

_LOGGING = """
log4j.rootLogger=WARN,out
log4j.logger.org.janusgraph=FATAL
log4j.logger.org.apache.zookeeper=FATAL
log4j.logger.org.apache.curator=FATAL
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""

# Without these listeners a write does not wait for a Kafka broker.
_SCAN = '<context:component-scan base-package="org.apache.atlas"'
_SCAN_WITHOUT_KAFKA = (
    f'{_SCAN}><context:exclude-filter type="regex" expression=".*\\.'
    '(EntityNotificationListenerV2|NotificationEntityChangeListener)"/></context:component-scan>'
)


def _java():
    if home := os.environ.get("JAVA8_HOME"):
        return Path(home, "bin", "java")
    home = CACHE / "java8"
    if not (home / "bin" / "java").exists():
        if not shutil.which("micromamba"):
            raise RuntimeError("Atlas needs Java 8: set JAVA8_HOME, or install micromamba")
        install = ["micromamba", "create", "-y", "-q", "-p", home, "-c", "conda-forge", "openjdk=8"]
        subprocess.run(install, check=True)
    return home / "bin" / "java"


def _webapp():
    webapp = CACHE / f"atlas-{VERSION}"
    if not webapp.exists():
        partial = CACHE / f"atlas-{VERSION}.partial"
        partial.mkdir(parents=True, exist_ok=True)
        artifact = f"-Dartifact=org.apache.atlas:atlas-webapp:{VERSION}:war"
        copy = ["mvn", "-q", "-B", "dependency:copy", artifact, f"-DoutputDirectory={partial}"]
        subprocess.run(copy, cwd=partial, check=True)
        war = partial / f"atlas-webapp-{VERSION}.war"
        with zipfile.ZipFile(war) as archive:
            archive.extractall(partial, [n for n in archive.namelist() if n.startswith("WEB-INF/")])
        war.unlink()
        context = partial / "WEB-INF" / "applicationContext.xml"
        context.write_text(context.read_text().replace(f"{_SCAN} />", _SCAN_WITHOUT_KAFKA))
        partial.rename(webapp)
    return webapp


def _configure(home, closed_port):
    properties = _PROPERTIES.format(home=home, closed_port=closed_port)
    (home / "atlas-application.properties").write_text(properties)
    (home / "log4j.properties").write_text(_LOGGING)
    digest = hashlib.sha256(PASSWORD.encode()).hexdigest()
    (home / "users.properties").write_text(f"{USER}=ADMIN::{digest}\n")
    # The war holds no models. `__internal` is a root type that the server expects to find.
    internal = {"name": "__internal", "superTypes": [], "attributeDefs": []}
    model = {**BUILTIN_TYPES, "entityDefs": [*BUILTIN_TYPES["entityDefs"], internal]}
    (home / "models").mkdir()
    (home / "models" / "base.json").write_text(json.dumps(model))


@contextlib.contextmanager
def atlas(home):
    """Yield a signed-in client for the v2 API of a new, empty Atlas that lives in `home`."""
    webapp, port = _webapp(), free_port()
    command = [
        *(_java(), "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xverify:none"),
        *(f"-Datlas.{name}={home}" for name in ("home", "conf", "data", "log.dir")),
        *("-Dfile.encoding=UTF-8", f"-Dlog4j.configuration=file:{home}/log4j.properties"),
        *("-cp", f"{home}{os.pathsep}{webapp}/WEB-INF/lib/*"),
        *("org.apache.atlas.Atlas", "-app", webapp, "-port", port),
    ]
    url = f"http://127.0.0.1:{port}/api/atlas/v2"
    with (
        httpx.Client(base_url=url, auth=(USER, PASSWORD), timeout=600, trust_env=False) as client,
        socket.socket() as no_zookeeper,
    ):
        # Atlas dials ZooKeeper though it needs none, so it gets a port that is held but closed.
        no_zookeeper.bind(("127.0.0.1", 0))
        _configure(home, no_zookeeper.getsockname()[1])

        def ready():
            try:
                return client.get("/types/typedef/name/DataSet").is_success
            except httpx.TransportError:
                return False

        with running(command, log=home / "atlas.log", ready=ready, timeout=600, cwd=home):
            yield client
