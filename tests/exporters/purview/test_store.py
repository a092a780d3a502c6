"""The double against a real Atlas: both get the same calls, made by Microsoft's own SDK."""

import secrets

import pytest
from azure.core.exceptions import HttpResponseError

from .adapter import live, sdk_client

TABLE, COLUMN = "postgresql_table", "postgresql_table_column"


class Calls:
    def __init__(self, url):
        self.client = sdk_client(url)
        self.prefix = secrets.token_hex(4)

    def entity(self, type_name, name, guid=None, *, more=None, **attributes):
        named = {"qualifiedName": self.prefix + name, "name": name, **attributes}
        guid = guid or f"-{secrets.randbits(48)}"
        return {"typeName": type_name, "guid": guid, "attributes": named, **(more or {})}

    def column(self, name):
        return self.entity(COLUMN, name, more={"relationshipAttributes": {"table": {"guid": "-1"}}})

    def ref(self, name, type_name=TABLE):
        return {"typeName": type_name, "uniqueAttributes": {"qualifiedName": self.prefix + name}}

    def write(self, *entities):
        return self.client.entity.batch_create_or_update({"entities": entities}).as_dict()

    def read(self, name, type_name=TABLE):
        found = self.client.entity.get_by_unique_attribute(type_name, attribute=self.prefix + name)
        return found.as_dict()["entity"]

    def linked(self, name, type_name, attribute):
        return sorted(link["displayText"] for link in live(self.read(name, type_name), attribute))


@pytest.fixture(params=["purview", pytest.param("real_atlas", marks=pytest.mark.peers)])
def calls(request):
    return Calls(request.getfixturevalue(request.param).url)


def refusal(call, *arguments):
    with pytest.raises(HttpResponseError) as caught:
        call(*arguments)
    code = caught.value.response.json()["errorCode"]
    assert code.split("-")[1] == str(caught.value.status_code)
    return code.removeprefix("ATLAS-")


def test_bad_writes_are_refused_whole(calls):
    good = calls.entity(TABLE, "t", "-1")
    bad = [
        ("400-00-021", calls.entity(TABLE, "x") | {"guid": None}),
        ("400-00-014", calls.entity("unknown", "x")),
        ("404-00-007", {"typeName": TABLE, "attributes": {"qualifiedName": "nameless"}}),
        ("404-00-007", calls.entity(COLUMN, "without a table")),
        ("404-00-00A", calls.entity("Process", "p", inputs=[{"guid": "-9"}])),
        ("404-00-00A", calls.entity("Process", "p", inputs=[calls.ref("t")])),
        ("400-00-090", calls.entity(TABLE, "x", more={"labels": ["acl.role.x"]})),
        ("400-00-08F", calls.entity(TABLE, "x", more={"labels": ["x" * 51]})),
    ]
    assert [refusal(calls.write, good, each) for _, each in bad] == [code for code, _ in bad]
    assert refusal(calls.write) == "400-00-01A"
    assert refusal(calls.read, "t") == "404-00-009"


def test_a_type_is_created_once(calls):
    types, name = calls.client.type_definition, f"t{calls.prefix}"
    body = {"entityDefs": [{"name": name, "superTypes": ["DataSet"], "attributeDefs": []}]}
    assert refusal(types.get_by_name, name) == "404-00-001"
    types.batch_create(body)
    assert types.get_by_name(name).name == name
    assert refusal(types.batch_create, body) == "409-00-001"


def test_an_update_keeps_what_it_omits_and_ignores_labels_and_unknown_attributes(calls):
    created = calls.write(calls.entity(TABLE, "t", "-1", more={"labels": ["a"]}, owner="me"))
    again = calls.write(calls.entity(TABLE, "t", "-1", more={"labels": ["b"]}))
    assert again == {"guidAssignments": created["guidAssignments"]}
    calls.write(calls.entity(TABLE, "t", unknown="x"))
    table = calls.read("t")
    assert (table["labels"], table["attributes"]["owner"]) == (["a"], "me")
    assert "unknown" not in table["attributes"]


def test_put_adds_labels_and_post_replaces_them(calls):
    calls.write(calls.entity(TABLE, "t", more={"labels": ["a", "b"]}))
    api, guid = calls.client.entity, calls.read("t")["guid"]
    api.add_label(guid, ["c"])
    api.remove_labels(guid, ["a", "absent"])
    assert sorted(calls.read("t")["labels"]) == ["b", "c"]
    api.set_labels(guid, ["d"])
    assert calls.read("t")["labels"] == ["d"]


def test_a_list_is_replaced_and_the_old_link_stays_listed(calls):
    calls.write(calls.entity(TABLE, "a"), calls.entity(TABLE, "b"))
    for name in "aba":
        calls.write(calls.entity("Process", "p", inputs=[calls.ref(name)]))
        assert calls.linked("p", "Process", "inputs") == [name]
    listed = calls.read("p", "Process")["relationshipAttributes"]["inputs"]
    assert {link["displayText"] for link in listed} == {"a", "b"}


def test_a_list_of_columns_deletes_the_others(calls):
    calls.write(calls.entity(TABLE, "t", "-1"), calls.column("a"), calls.column("b"))
    only_a = {"relationshipAttributes": {"columns": [calls.ref("a", COLUMN)]}}
    calls.write(calls.entity(TABLE, "t", more=only_a))
    assert calls.linked("t", TABLE, "columns") == ["a"]
    assert refusal(calls.read, "b", COLUMN) == "404-00-009"


def test_a_delete_takes_the_columns_and_a_write_to_its_guid_is_lost_with_200(calls):
    process = calls.entity("Process", "p", outputs=[{"guid": "-1"}])
    created = calls.write(calls.entity(TABLE, "t", "-1"), calls.column("a"), process)
    guid, api = created["guidAssignments"]["-1"], calls.client.entity
    assert len(api.batch_delete(guid=[guid]).mutated_entities["DELETE"]) == 2
    assert api.batch_delete(guid=[guid]).as_dict() == {}
    assert calls.linked("p", "Process", "outputs") == []
    assert calls.write(calls.entity(TABLE, "t", guid, owner="me"))["guidAssignments"] == {}
    assert refusal(calls.read, "t") == "404-00-009"


def test_a_read_can_leave_out_the_details_of_columns_or_every_link(calls):
    labelled = calls.column("a") | {"labels": ["x"]}
    guid = calls.write(calls.entity(TABLE, "t", "-1"), labelled)["guidAssignments"]["-1"]

    def read(**options):
        answer = calls.client.entity.get_by_ids(guid=[guid], **options).as_dict()
        links = answer["entities"][0].get("relationshipAttributes", {}).get("columns", ())
        columns = answer.get("referredEntities", {}).values()
        return [x["displayText"] for x in links], [
            (each["labels"], bool(each.get("relationshipAttributes"))) for each in columns
        ]

    assert read() == (["a"], [(["x"], True)])
    assert read(min_ext_info=True) == (["a"], [(["x"], False)])
    assert read(ignore_relationships=True) == ([], [])


def test_a_deleted_entity_is_read_by_its_guid_but_not_by_its_name(calls):
    guid = calls.write(calls.entity(TABLE, "t", "-1", owner="me"))["guidAssignments"]["-1"]
    calls.client.entity.batch_delete(guid=[guid])
    assert calls.client.entity.get_by_ids(guid=[guid]).entities[0].status == "DELETED"
    calls.write(calls.entity(TABLE, "t"))
    again = calls.read("t")
    assert (again["guid"] != guid, again["attributes"].get("owner")) == (True, None)


def test_search_lists_a_type_page_by_page(calls):
    calls.write(*(calls.entity("azure_blob_path", name) for name in "abc"))
    names, token = [], None
    while token is not False:
        query = {"limit": 2, "filter": {"entityType": "azure_blob_path"}}
        page = calls.client.discovery.query(query | {"continuationToken": token})
        names += [each.name for each in page.value if each.qualified_name.startswith(calls.prefix)]
        token = page.continuation_token or False
    assert sorted(names) == ["a", "b", "c"]
