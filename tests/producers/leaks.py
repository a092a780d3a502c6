"""A dbt project whose models copy `customers.ssn`, each by another construct, or only seem to.

Whether a model leaks is not taken on trust: the tests look for `SSN` in the tables that dbt built.
"""

import yaml

SSN = "900-11-2222"
SOURCE_TABLES = (
    f"CREATE TABLE customers AS SELECT 1 AS id, 'Ann' AS name, '{SSN}' AS ssn;"
    "CREATE TABLE contacts AS SELECT 1 AS id, 'call' AS note"
)
"""They are in `shop.duckdb`. In the models, `$c` and `$k` stand for them."""

LEAKS = {
    "alias": "select id, ssn as v from $c",
    "star": "select * from $c",
    "unqualified": "select c.id, ssn as v from $k k join $c c on c.id = k.id",
    "cte_star": "with s as (select * from $c), r as (select ssn as v from s) select * from r",
    "subquery_star": "select ssn as v from (select * from $c)",
    "cte_shadows_table": "with contacts as (select ssn as note from $c) select note from contacts",
    "struct_literal": "select {'a': ssn} as v from $c",
    "struct_member": "select s.b as v from (select {'a': id, 'b': ssn} as s from $c)",
    "list_literal": "select [name, ssn] as v from $c",
    "map_key": "select map {ssn: id} as v from $c",
    "method_call": "select ssn.upper() as v from $c",
    "lambda": "select list_transform([name], lambda x: x || ssn) as v from $c",
    "comprehension": "select [x for x in [ssn]] as v from $c",
    "columns_regex": "select columns('ss.*') from $c",
    "columns_unpacked": "select concat(*columns(*)) as v from $c",
    "star_like": "select * like 's%' from $c",
    "star_replace": "select * exclude (ssn) replace (ssn as name) from $c",
    "star_rename": "select * rename (ssn as v) from $c",
    "whole_row": "select c as v from $c c",
    "row_to_json": "select to_json(c) as v from $c c",
    "lateral_alias": "select w as v from (select ssn as x, x as w from $c)",
    "prefix_alias": "select v: ssn from $c",
    "from_first": "from $c select ssn as v",
    "positional": "select #3 as v from $c",
    "column_aliases": "select id as v from $c c(a, b, id)",
    "join_using": "select note as v from $k full join (select ssn as note from $c) using (note)",
    "union_by_position": "select note as v from $k union all select ssn from $c",
    "union_by_name": "select id, note from $k union all by name select ssn as note, id from $c",
    "recursion": "with recursive r(n, v, w) as (select 0, 'x', ssn from $c union all "
    "select n + 1, w, w from r where n < 1) select v from r",
    "unnest_in_from": "select v from $c, unnest([ssn]) as u(v)",
    "unnest_struct": "select unnest({'v': ssn}) from $c",
    "pivot": "pivot (select id, name, ssn from $c) on name in ('Ann') using first(ssn)",
    "unpivot": "unpivot (select id, name, ssn from $c) on name, ssn into name k value v",
    "scalar_subquery": "select (select max(ssn) from $c c where c.id = k.id) as v from $k k",
    "lateral_join": "select v from $c c, lateral (select c.ssn as v)",
    "window": "select first_value(ssn) over (order by id) as v from $c",
    "aggregate": "select string_agg(ssn) as v from $c",
    "case": "select case when id > 0 then ssn end as v from $c",
    "ephemeral": "select v from {{ ref('renamed') }}",
    "incremental": "{{ config(materialized='incremental') }} select id, ssn as v from $c",
    "downstream": "select upper(v) as w from {{ ref('leak_alias') }}",
    "no_ref": "select ssn as v from shop.main.customers",
    "jinja_loop": "select {% for c in ['id', 'ssn'] %}{{ c }} as x_{{ c }},{% endfor %} from $c",
    "query_function": "select * from query('select ssn as v from shop.main.customers')",
    "arg_max": "select arg_max(ssn, id) as v from $c",
    "no_alias": "select upper(ssn) from $c",
    "alias_keyword": "select ssn as x, alias.x as v from $c",
    "json_object": "select json_object('k', ssn) ->> 'k' as v from $c",
    "row_member": "select struct_extract(c, 'ssn') as v from $c c",
    "natural_join": "select note from $k natural full join (select ssn as note from $c)",
    "grouping_sets": "select name, ssn as v from $c group by grouping sets ((name), (ssn))",
    "values": "select v from (values ((select ssn from $c))) t(v)",
    "lag_default": "select lag(name, 1, ssn) over (order by id) as v from $c",
    "quoted_name": 'select "SSN" as "Tax Id" from $c',
    "summarize": "select * from (summarize select * from $c)",
    "view": "{{ config(materialized='view') }} select ssn as v from $c",
    "renamed_table": "{{ config(alias='leak_renamed_table', schema='other') }} select ssn from $c",
    "sql_macro": "{{ config(pre_hook='create or replace macro tax() as (select max(ssn) from "
    "shop.main.customers)') }} select id, tax() as v from $c",
    "run_query": "select '{{ run_query('select ssn from ' ~ source('shop', 'customers'))[0][0] "
    "if execute else source('shop', 'customers') }}' as v",
    "post_hook": '{{ config(post_hook="update {{ this }} set v = (select max(ssn) from $c)") }} '
    "select 'x' as v",
    "star_downstream": "select * from {{ ref('leak_star') }}",
    "star_union": "select * from $k union all select * exclude (name) from $c",
    "star_join": "select * from $k join $c using (id)",
}
INNOCENT = {
    "other_columns": "select id, name from $c",
    "cte_star": "with s as (select * from $c), r as (select id, name from s) select * from r",
    "star_exclude": "select * exclude (ssn) from $c",
    "star_replace": "select * replace ('hidden' as ssn) from $c",
    "named_alike": "select name as ssn from $c",
    "constant": "select id, 'ssn' as v from $c",
    "filter": "select id from $c where ssn is not null",
    "sort": "select id from $c order by ssn",
    "join_key": "select k.id, note from $k k left join $c c on c.ssn = k.note",
    "unqualified": "select c.id, note from $c c join $k k on c.id = k.id",
    "count_rows": "select count(*) as n from $c",
    "exists": "select id, exists (select * from $c c where c.id = k.id) as v from $k k",
    "except": "select note from $k except select ssn from $c",
    "unused_cte": "with unused as (select ssn from $c) select note from $k",
    "struct_member": "select s.a as v from (select {'a': id, 'b': ssn} as s from $c)",
    "columns_regex": "select columns('^(id|name)$') from $c",
    "column_aliases": "select ssn from $c c(ssn, b, x)",
    "window_key": "select id, row_number() over (partition by ssn) as n from $c",
    "downstream": "select id from {{ ref('leak_alias') }}",
    "ephemeral": "select id from {{ ref('renamed') }}",
    "case_condition": "select id, case when ssn is null then 0 else 1 end as has_ssn from $c",
    "arg_max_key": "select arg_max(name, ssn) as v from $c",
    "group_key": "select count(*) as n from $c group by ssn",
    "no_alias": "select upper(name) from $c",
    "method_call": "select name.upper() as v from $c",
    "lambda_parameter": "select list_transform([name], lambda ssn: ssn || '!') as v from $c",
    "in_subquery": "select id from $k where note not in (select ssn from $c)",
    "union": "select note from $k union all select name from $c",
    "pivot": "pivot (select id, name from $c) on name in ('Ann') using count(*)",
    "unpivot": "unpivot (select id, name from $c) on name into name k value v",
    "recursion": "with recursive r(n, v, w) as (select 0, name, ssn from $c union all "
    "select n + 1, v, w from r where n < 1) select v from r",
    "after_star": "select id, name from {{ ref('leak_star') }}",
    "star_of_other": "select k.* from $k k join $c c using (id)",
    "view": "{{ config(materialized='view') }} select id, name from $c",
    "incremental": "{{ config(materialized='incremental') }} select id, name from $c",
}
MODELS = {f"leak_{name}": sql for name, sql in LEAKS.items()}
MODELS |= {f"innocent_{name}": sql for name, sql in INNOCENT.items()}


def write_project(folder):
    """Write the project into a folder, where `shop.duckdb` must be made from `SOURCE_TABLES`."""
    (folder / "models").mkdir(parents=True)
    target = {"type": "duckdb", "path": "mart.duckdb", "attach": [{"path": "shop.duckdb"}]}
    tables = [{"name": "customers"}, {"name": "contacts"}]
    files = {
        "dbt_project.yml": {
            "name": "mart",
            "profile": "mart",
            "models": {"+materialized": "table"},
            "flags": {"send_anonymous_usage_stats": False},
        },
        "profiles.yml": {"mart": {"target": "dev", "outputs": {"dev": target}}},
        "models/sources.yml": {
            "sources": [{"name": "shop", "database": "shop", "schema": "main", "tables": tables}]
        },
    }
    for name, content in files.items():
        (folder / name).write_text(yaml.safe_dump(content))
    ephemeral = "{{ config(materialized='ephemeral') }} select id, ssn as v from $c"
    for name, sql in (MODELS | {"renamed": ephemeral}).items():
        text = sql.replace("$c", "{{ source('shop', 'customers') }}")
        text = text.replace("$k", "{{ source('shop', 'contacts') }}")
        (folder / "models" / f"{name}.sql").write_text(text + "\n")
