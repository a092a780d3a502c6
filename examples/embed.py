"""A host whose own log stream carries the facts.

OPENLINEAGE_URL=https://lineage.example.com python examples/embed.py examples/sample-facts.jsonl
"""

import sys
from pathlib import Path

from opentelemetry.sdk.logs import LoggerProvider  # before SDK 1.46: opentelemetry.sdk._logs

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.sdk import LineageLogProcessor, emit_row

pipeline = Pipeline.from_dict(
    {"processors": {"identity": None}, "exporters": {"openlineage": None}}
)
provider = LoggerProvider()
provider.add_log_record_processor(LineageLogProcessor(pipeline))
logger = provider.get_logger("my-host")

for row in Path(sys.argv[1]).read_text().splitlines():
    emit_row(logger, row)

provider.force_flush()
for name, books in pipeline.status()["exporters"].items():
    print(f"{name}: sent {books['sent']}")
