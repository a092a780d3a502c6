"""Starting a new pipeline's state from another's: `fill_from`."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from functools import partial

from .._delivery.admission import Meant, Redelivery
from .._delivery.router import Router
from .._model import Key
from .._storage.state import Draft

_CHUNK = 64


async def seed(router: Router, name: str, source: str) -> bool:
    """Pass the source's live datasets through the pipeline's processors into its state.

    No exporter is sent anything. False if a reload has removed either pipeline meanwhile.
    """

    def plan(keys: Sequence[Key], runs: bool) -> Redelivery | None:
        pipeline, other = router.pipelines.get(name), router.pipelines.get(source)
        if not (pipeline and other):
            return None

        def resolve(draft: Draft) -> list[Meant]:
            view = other.exit.view()
            facts = [fact for key in keys for fact in view.facts(key) if not fact.is_drop]
            for fact in pipeline.chain.process([f for f in facts if f.is_run == runs], Counter()):
                draft.apply(fact)
            return []

        return Redelivery(pipeline=name, state=pipeline.state, lanes=(), resolve=resolve)

    keys = router.pipelines[source].state.dataset_keys() if source in router.pipelines else []
    for runs in (False, True):  # a write is read in the light of its sources' definitions
        for start in range(0, len(keys), _CHUNK):
            await router.redeliver_patiently(partial(plan, keys[start : start + _CHUNK], runs))
            await asyncio.sleep(0)
    return name in router.pipelines and source in router.pipelines
