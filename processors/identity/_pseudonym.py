"""Keyed pseudonyms that can be told from subjects."""

import codecs
import hmac
import os

from acl_lineage_pipeline.errors import ConfigError

_PREFIX = "pseudonym:"
_HASH_DIGITS = 32
_PROOF_DIGITS = 8
_MAX_KEY_BYTES = 64 * 1024


def pseudonym(subject: str, key: bytes) -> str:
    """A pseudonym made with this key is its own pseudonym.

    It ends in a proof of that, so a subject that only looks like one is still replaced.
    """
    text = subject.encode()
    if subject.startswith(_PREFIX):
        claimed = subject[len(_PREFIX) :][:_HASH_DIGITS]
        if hmac.compare_digest(text, _with_proof(claimed, key).encode()):
            return subject
    return _with_proof(hmac.digest(key, b"subject:" + text, "sha256").hex()[:_HASH_DIGITS], key)


def _with_proof(digits: str, key: bytes) -> str:
    proof = hmac.digest(key, b"proof:" + digits.encode(), "sha256").hex()[:_PROOF_DIGITS]
    return _PREFIX + digits + proof


def key_from_environment(name: str) -> bytes:
    if key := os.fsencode(os.environ.get(name, "")).strip():
        return key
    raise ConfigError(f"`level: pseudonym` needs a key: set {name}, or name a `key_file`")


def key_from_file(path: str) -> bytes:
    """The same key as in the environment, however an editor or a shell saved it."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_KEY_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"key_file {path} cannot be read: {error.strerror}") from None
    if len(content) > _MAX_KEY_BYTES:
        raise ConfigError(f"key_file {path} is over {_MAX_KEY_BYTES} bytes, so it is not a key")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", "replace").encode()
    if key := content.removeprefix(codecs.BOM_UTF8).strip():
        return key
    raise ConfigError(f"key_file {path} is empty")
