"""Turns subjects into keyed pseudonyms."""

import hmac

_PREFIX = "pseudonym:"
_HASH_DIGITS = 32
_PROOF_DIGITS = 8


def pseudonym(subject: str, key: bytes) -> str:
    """Return the subject's keyed hash, or the subject itself if it is already such a hash.

    A pseudonym ends in a proof that this key made it, so a subject that only looks like one is
    still replaced.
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
