"""The processor contract."""

from collections.abc import Mapping
from typing import Any

from .._config.model import Config
from .._formats.decode.check import checked
from .._service.standalone import Standalone
from ..component import Processor
from ..errors import InvalidFact
from ..facts import Fact, Origin
from ..records import encode_row
from ._builders import odd_facts, sample_facts
from ._common import check_config_and_lifecycle, expect, run_aside


def check_processor(name: str, settings: Mapping[str, Any] | None = None) -> None:
    """Raise `AssertionError` unless the installed processor `name` keeps the contract.

    It must take every kind of fact, return a valid one or `None`, leave its input alone, and give
    the same result each time. An `idempotent` one must leave its own result as it is.
    """
    config = check_config_and_lifecycle("processors", name, dict(settings or {}))
    run_aside(_check_results(config, name))


async def _check_results(config: Config, name: str) -> None:
    async with Standalone(config) as components:
        processor = await components.start(config.components["processors"][name])
        facts = [*sample_facts(), *odd_facts()]
        foreign = facts[-1].replace(origin=Origin(producer="https://example.com/tool"))
        facts.append(foreign)
        kinds = ("RUN_START", "RUN_RUNNING", "RUN_OTHER", "JOB")
        facts += [foreign.replace(event_type=kind) for kind in kinds]
        for fact in facts:
            _check_one(processor, fact)


def _check_one(processor: Processor[Any], fact: Fact) -> None:
    which = f"(for a {fact.event_type} of {fact.target.name if fact.target else 'no dataset'})"
    before = encode_row(fact)
    try:
        result = processor.process(fact)
    except Exception as error:
        raise AssertionError(f"process() raised, which withholds the fact {which}") from error
    expect(result is None or isinstance(result, Fact), "process() returns a Fact or None", which)
    expect(encode_row(fact) == before, "process() changed the fact that it was given", which)
    expect(
        processor.process(fact) == result, "process() gave another result the second time", which
    )
    if result is None:
        return
    try:
        checked(result, processor.context.limits)
    except InvalidFact as error:
        raise AssertionError(f"process() returned an invalid fact: {error} {which}") from None
    if processor.idempotent:
        expect(processor.process(result) == result, "it is not idempotent, as it says", which)
