"""Decides how much of who ran a statement may leave."""

import os
from typing import Any, Literal

import attrs

from acl_lineage_pipeline._model.datasets import ROLE_TAG_PREFIX
from acl_lineage_pipeline._processing.details import without_owners
from acl_lineage_pipeline._processing.processors import Remover
from acl_lineage_pipeline.component import Check, in_thread
from acl_lineage_pipeline.errors import ConfigError, KeyUnavailable
from acl_lineage_pipeline.facts import Dataset, Fact, Job
from acl_lineage_pipeline.http import read_secret_file, variable_name
from acl_lineage_pipeline.settings import setting

from ._pseudonym import pseudonym

_SOUND_KEY_BYTES = 16
_NO_IDENTITY = {"client": "", "issuer": "", "roles": (), "node_group": "", "subject": ""}


@attrs.frozen(kw_only=True)
class IdentityConfig:
    level: Literal["none", "client", "pseudonym", "subject"] = setting(
        "client", doc="Keep nothing, all but the subject, the subject as a keyed hash, or all."
    )
    role_tags: bool = setting(True, doc="Keep the `acl.role.*` tags.")
    key_env: str = setting(
        "ACL_LINEAGE_PSEUDONYM_KEY",
        doc="The environment variable that holds the pseudonym key.",
        validator=variable_name,
    )
    key_file: str | None = setting(None, doc="A file that holds the key; wins over `key_env`.")


class IdentityProcessor(Remover[IdentityConfig]):
    """Removes or disguises the subject, the client, the roles and the owners."""

    Config = IdentityConfig
    _key: bytes

    @classmethod
    def _removes_grants(cls, config: IdentityConfig) -> bool:
        return not config.role_tags

    async def start(self) -> None:
        if self.config.level != "pseudonym":
            return
        self._key = await self._read_key()
        if len(self._key) < _SOUND_KEY_BYTES:
            self.context.logger.warning(
                "the pseudonym key is under %d bytes: whoever guesses it can test subjects",
                _SOUND_KEY_BYTES,
            )

    async def check(self) -> list[Check]:
        if self.config.level != "pseudonym":
            return []
        try:
            await self._read_key()
        except ConfigError as error:
            return [Check("key", False, str(error), "make one with `openssl rand -hex 32`")]
        return [Check("key", True)]

    async def _read_key(self) -> bytes:
        """Read the pseudonym key from its file or variable. Raises `ConfigError` without one."""
        if path := self.config.key_file:
            try:
                key = await in_thread(read_secret_file, path)
            except KeyUnavailable as error:
                raise ConfigError(f"key_file: {error}") from None
            fix = f"key_file {path} is empty"
        else:
            key = os.environ.get(self.config.key_env, "").strip()
            fix = f"set {self.config.key_env}, or name a `key_file`"
        if not key:
            raise ConfigError(f"`level: pseudonym` needs a key: {fix}")
        return key.encode(errors="surrogateescape")

    def process(self, fact: Fact) -> Fact:
        if self.config.level == "none":
            fact = without_owners(fact)
        changes = self._identity_changes(fact)
        if not self.config.role_tags:
            datasets = tuple(map(_without_role_tags, fact.datasets))
            if datasets != fact.datasets:
                changes["datasets"] = datasets
        return fact.replace(**changes) if changes else fact

    def _identity_changes(self, fact: Fact) -> dict[str, Any]:
        """Return the fields of the fact that the configured `level` changes, with new values."""
        match self.config.level:
            case "client" if fact.subject:
                return {"subject": ""}
            case "pseudonym" if fact.subject:
                subject = pseudonym(fact.subject, self._key)
                return {} if subject == fact.subject else {"subject": subject}
            case "none" if (
                fact.client or fact.issuer or fact.roles or fact.node_group or fact.subject
            ):
                return {**_NO_IDENTITY, "job": _without_client(fact)}
        return {}


def _without_client(fact: Fact) -> Job:
    """Return the fact's job, with `unknown` for the client in a namespace that we made up."""
    if not (fact._made_up_namespace and fact.client):
        return fact.job
    start, client, end = fact.job.namespace.rpartition(fact.client)
    return Job(f"{start}unknown{end}", fact.job.name) if client else fact.job


def _without_role_tags(dataset: Dataset) -> Dataset:
    tags = [tag for tag in dataset.tags if not tag.key.startswith(ROLE_TAG_PREFIX)]
    return dataset if len(tags) == len(dataset.tags) else attrs.evolve(dataset, tags=tuple(tags))
