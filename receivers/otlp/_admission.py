"""From a request's bytes to admitted facts, whichever protocol brought them."""

from functools import partial

import attrs

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._net.requests import Hold, Requests

_REASONS_SHOWN = 5


@attrs.frozen
class Outcome:
    """What a partial success says."""

    rejected: int
    message: str


class Admission(Requests):
    """Requests whose bodies are OTLP logs."""

    async def admit(
        self, body: bytes, compression: str, encoding: otlp.Encoding, sender: str, hold: Hold
    ) -> Outcome:
        decoder = partial(otlp.decode_request, encoding=encoding, limits=self._context.limits)
        decoded = await self.decode(body, compression, hold, decoder)
        if decoded.facts:
            await self._intake.submit(decoded.facts, wait=False)
        # Counted only now, since a request that was refused comes again.
        self._intake.ignored(decoded.ignored)
        for record in decoded.invalid:
            self.refuse(sender, record.reason, record.place)
        reasons = [f"{r.place}: {r.reason}" for r in decoded.invalid[:_REASONS_SHOWN]]
        if len(decoded.invalid) > len(reasons):
            reasons.append(f"and {len(decoded.invalid) - len(reasons)} more")
        return Outcome(len(decoded.invalid), "; ".join(reasons))
