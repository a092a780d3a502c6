import asyncio
import logging

from acl_lineage_pipeline.component import Context
from tests.support import sample_facts

SAMPLE = dict(enumerate(sample_facts(), start=1))
"""The sample facts, by line."""


def started(kind, **settings):
    context = Context(id="test", host=None, logger=logging.getLogger("test"))
    processor = kind(kind.Config(**settings), context)
    asyncio.run(processor.start())
    return processor


def dropped_lines(processor):
    return [line for line, fact in SAMPLE.items() if processor.process(fact) is None]


def named_edges(fact):
    names = [dataset.name for dataset in fact.datasets]
    return [(names[e.source], e.source_field, names[e.target], e.target_field) for e in fact.edges]
