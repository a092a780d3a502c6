import io.openlineage.client.Clients;
import io.openlineage.client.OpenLineage;
import io.openlineage.client.OpenLineage.RunEvent.EventType;
import io.openlineage.client.OpenLineageClient;
import java.net.URI;
import java.time.ZonedDateTime;
import java.util.List;
import java.util.UUID;

/** Sends one run with openlineage-java, set up by the environment alone. */
public class Emit {
  public static void main(String[] arguments) throws Exception {
    OpenLineage ol = new OpenLineage(URI.create("https://example.com/java-job"));
    var jobFacets = ol.newJobFacetsBuilder()
        .sql(ol.newSQLJobFacetBuilder()
            .query("SELECT id FROM raw WHERE name = 'PLANTED_CONSTANT'").build())
        .sourceCode(ol.newSourceCodeJobFacetBuilder()
            .language("java").sourceCode("PLANTED_SOURCE_LINE").build())
        .ownership(ol.newOwnershipJobFacetBuilder()
            .owners(List.of(ol.newOwnershipJobFacetOwnersBuilder().name("PLANTED_OWNER").build()))
            .build());
    var variable = ol.newEnvironmentVariableBuilder().name("PLANTED").value("PLANTED_VARIABLE");
    var runFacets = ol.newRunFacetsBuilder().environmentVariables(
        ol.newEnvironmentVariablesRunFacetBuilder()
            .environmentVariables(List.of(variable.build())).build());
    var input = ol.newInputFieldBuilder().namespace("s3://lake").name("raw").field("id");
    var column = ol.newColumnLineageDatasetFacetFieldsAdditionalBuilder()
        .inputFields(List.of(input.build()));
    var lineage = ol.newColumnLineageDatasetFacetBuilder()
        .fields(ol.newColumnLineageDatasetFacetFieldsBuilder().put("id", column.build()).build());
    var output = ol.newOutputDatasetBuilder().namespace("s3://lake").name("clean")
        .facets(ol.newDatasetFacetsBuilder().columnLineage(lineage.build()).build());
    var run = ol.newRunBuilder().runId(UUID.randomUUID()).facets(runFacets.build());
    var job = ol.newJobBuilder().namespace("etl").name("clean").facets(jobFacets.build());

    OpenLineageClient client = Clients.newClient();
    for (EventType stage : List.of(EventType.START, EventType.COMPLETE)) {
      client.emit(ol.newRunEventBuilder()
          .eventType(stage).eventTime(ZonedDateTime.now())
          .run(run.build()).job(job.build()).outputs(List.of(output.build())).build());
    }
    client.close();
  }
}
