"""Another producer's events that have descriptions, owners, times, counts and test results."""

import datetime
import uuid

from tests.producers.events import copied, dataset, event, facet

DELETED = facet(_deleted=True)
URL = "https://git.example.com/etl/clean.py"


class Producer:
    """Runs of the job `clean`, which copies `raw.id` to `clean.id`. Run n starts in minute n."""

    def __init__(self, world):
        self.world = world
        self.raw, self.clean = world.pg("raw"), world.pg("clean")
        self.job = f"etl-{world.id}", "clean"

    def run_id(self, number):
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self.world.id}/{number}"))

    def millis(self, number, seconds=0):
        return int(self.world.now.timestamp() - 3600 + 60 * number + seconds) * 1000

    def start(self, number):
        return self.end(number, "START", seconds=0)

    def end(
        self, number, stage="COMPLETE", *, seconds=5, text="Clean", owner="ann", job=(), **facets
    ):
        """`text` goes into every description, and `facets` replace those of the output."""
        raw, clean, namespace = self.raw.name, self.clean.name, self.raw.namespace
        owned = facet(owners=[{"name": f"user:{owner}"}])
        source = dataset(raw, namespace=namespace, **_described(f"Not {text}"))
        test = {"assertion": "unique", "success": False, "column": "id"}
        source["inputFacets"] = {
            "inputStatistics": facet(rowCount=5),
            "dataQualityMetrics": facet(
                rowCount=5, bytes=50, columnMetrics={"id": {"nullCount": 1}}
            ),
            "dataQualityAssertions": facet(assertions=[test]),
        }
        usual = _described(text) | {"ownership": owned, "version": facet(datasetVersion="7")}
        usual["columnLineage"] = copied(raw, "id", namespace=namespace)
        output = dataset(clean, namespace=namespace, **usual | facets)
        output["outputFacets"] = {"outputStatistics": facet(rowCount=3, size=90)}
        about = {"documentation": facet(description=f"{text} it"), "ownership": owned}
        about |= {"sourceCodeLocation": facet(type="git", url=URL, path="clean.py"), **dict(job)}
        of_run = {
            "nominalTime": facet(nominalStartTime="2026-11-03T09:00:00Z"),
            "processing_engine": facet(name="spark", version="4.0"),
        }
        time = datetime.datetime.fromtimestamp(self.millis(number, seconds) / 1000, datetime.UTC)
        return event(
            stage,
            eventTime=time.isoformat(),
            run={"runId": self.run_id(number), "facets": of_run},
            job={"namespace": self.job[0], "name": self.job[1], "facets": about},
            inputs=[source],
            outputs=[output],
        )


def _described(text):
    fields = [{"name": "id", "type": "string", "description": f"{text} id"}]
    return {"documentation": facet(description=text), "schema": facet(fields=fields)}
