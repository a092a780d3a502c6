"""Components that hold still where a test wants them to."""

import asyncio
import os
import threading
from pathlib import Path

import attrs

from acl_lineage_pipeline.component import Exporter, Extension, Receiver, SecretService
from acl_lineage_pipeline.settings import ExporterConfig, setting

DEATH = 137
ENTRY_POINTS = f"""
[acl_lineage_pipeline.receivers]
stuck = {__name__}:Stuck
[acl_lineage_pipeline.exporters]
deadly = {__name__}:Deadly
[acl_lineage_pipeline.extensions]
slow = {__name__}:Slow
vault = {__name__}:Vault
"""


def install(folder):
    """They are found wherever `folder` is on the path."""
    metadata = folder / "still-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: still\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)


@attrs.frozen(kw_only=True)
class StuckConfig:
    method: str = setting(doc="The method that never returns.")
    mark: str = setting(doc="A file, made when that method is reached.")


class Stuck(Receiver):
    Config = StuckConfig

    async def _stay_in(self, method):
        if method == self.config.method:
            Path(self.config.mark).touch()
            await asyncio.Event().wait()

    async def start(self):
        await self._stay_in("start")

    async def flush(self):
        await self._stay_in("flush")

    async def shutdown(self):
        Path(f"{self.config.mark}.shut-down").touch()


class Slow(Extension):
    """Its start lasts until `released` is set."""

    reached, released = threading.Event(), threading.Event()

    async def start(self):
        self.reached.set()
        while not self.released.is_set():
            await asyncio.sleep(0.005)


@attrs.frozen(kw_only=True)
class VaultConfig:
    key: str = setting(doc="Every secret's value.")


class Vault(SecretService):
    Config = VaultConfig

    async def read_secret(self, name):
        return self.config.key


@attrs.frozen(kw_only=True)
class DeadlyConfig(ExporterConfig):
    dies_of: int = setting(doc="The `seq` of the fact that ends the process.")
    log: str = setting(doc="A file of the others' `seq`.")


class Deadly(Exporter):
    Config = DeadlyConfig

    async def export(self, delivery):
        if delivery.fact.seq == self.config.dies_of:
            os._exit(DEATH)
        with open(self.config.log, "a") as log:
            print(delivery.fact.seq, file=log)
