"""The makers' models, from `openmetadata-ingestion`.

Its licence is not an open-source one, so a developer may go without it. CI may not.
"""

import functools
import importlib
import importlib.util
import os
import sys
import types

_MODULES = {
    "AddLineageRequest": "api.lineage.addLineage",
    "BulkOperationResult": "type.bulkOperationResult",
    "CreateClassificationRequest": "api.classification.createClassification",
    "CreateDatabaseRequest": "api.data.createDatabase",
    "CreateDatabaseSchemaRequest": "api.data.createDatabaseSchema",
    "CreateDatabaseServiceRequest": "api.services.createDatabaseService",
    "CreatePipelineRequest": "api.data.createPipeline",
    "CreatePipelineServiceRequest": "api.services.createPipelineService",
    "CreateTableProfileRequest": "api.data.createTableProfile",
    "CreateTeamRequest": "api.teams.createTeam",
    "CreateTestCaseRequest": "api.tests.createTestCase",
    "CreateTestCaseResult": "api.tests.createTestCaseResult",
    "CreateTestDefinitionRequest": "api.tests.createTestDefinition",
    "CreateUserRequest": "api.teams.createUser",
    "CreateTableRequest": "api.data.createTable",
    "CreateTagRequest": "api.classification.createTag",
    "EntityLineage": "type.entityLineage",
    "OpenLineageRunEvent": "api.lineage.openlineage.openLineageRunEvent",
    "Pipeline": "entity.data.pipeline",
    "PipelineStatus": "entity.data.pipeline",
    "RestoreEntity": "api.data.restoreEntity",
    "Table": "entity.data.table",
}


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def available():
    installed = "metadata" in sys.modules or importlib.util.find_spec("metadata") is not None
    if not installed and os.environ.get("CI"):
        raise RuntimeError("CI needs: pip install --no-deps openmetadata-ingestion==2.0.7.0")
    return installed


@functools.cache
def _model(name):
    if "metadata" not in sys.modules:
        # The package's own __init__ imports SQLAlchemy, which the models do not need.
        package = types.ModuleType("metadata")
        package.__path__ = list(importlib.util.find_spec("metadata").submodule_search_locations)
        sys.modules["metadata"] = package
        # The client's renaming is no check, and it retries that import for every object.
        base = importlib.import_module("metadata.ingestion.models.custom_pydantic")
        base.transform_entity_names = lambda entity, model: entity
    module = importlib.import_module(f"metadata.generated.schema.{_MODULES[name]}")
    return getattr(module, name)


def check(name, body):
    if not available():
        return
    model = _model(name)
    try:
        model.model_validate(body)
    except ValueError as error:
        raise Refusal(400, f"Invalid request format: {error}") from None
