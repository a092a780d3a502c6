-- One query a line, over the tables of random_queries.py. Each is exact unless it says otherwise.
select a as v from t asof join (select id, d from u) x on t.id >= x.id
select d as v from t anti join w on false, u
select a, b from t group by grouping sets ((a), (b))
select a, grouping(b) as g from t group by rollup (a, b)
select distinct on (a) b as v from t
select a as v from t qualify row_number() over (order by b) = 1
select a as v from t using sample 100%
select a as v from t tablesample 100 percent
select try(a) as v from t
select try_cast(a as varchar) as v from t
select a collate nocase as v from t
select nullif(a, b) as v from t
select ifnull(null, a) as v from t
select greatest(a, b) as v, least(a,b) as w from t
select a[1:9] as v from t
select a[:] as v from t
select l[-1] as v from u
select [a, b][1:1] as v from t
select arg_max(a, b) as v from t
select max_by(a, b, 2) as v from t
select any_value(a order by b) as v from t
select histogram(a) as v from t
select mode() within group (order by a) as v from t
select percentile_disc(0.5) within group (order by a) as v from t
select string_agg(a, ',' order by b) as v from t
select group_concat(a) as v from t
select array_agg(distinct a order by a) as v from t
select list(t) as v from t
select first(t).a as v from t
select (t).b as v from t
select t['b'] as v from t
select struct_extract(t, 'b') as v from t
select struct_insert(s, z := a) as v from t
select struct_insert(s, z := a).z as v from t
select struct_update(s, x := a).x as v from t
select (s::struct(y varchar, x varchar)).x as v from t
select (row(a,b)::struct(p varchar, q varchar)).q as v from t
select v.x from (select s as v from t union all select {'y': a, 'x': b} from t)
select union_value(k := a) as v from t
select json_object('k', a) as v from t
select json_object(a, 1) as v from t
select json_group_object(a, b) as v from t
select json_array(a, b) as v from t
select json(to_json(t))->>'b' as v from t
select to_json(t)->'$.b' as v from t
select j->>'b' as v from (select to_json(t) as j from t)
select upper(j->>'b') as v from (select to_json(t) as j from t)
select concat(j->'b', 'k') as v from (select to_json(t) as j from t)
select j.b as v from (select to_json(t) as j from t)
select value as v from t, json_each(to_json(t))
select e.value as v from t, json_each(json_array(a)) e
select map([a],[b]) as v from t
select map_from_entries([(a,b)]) as v from t
select (map {'k': a})['k'] as v from t
select (map {'k': a, 'j': b}).k as v from t
select printf('%s', a) as v from t
select overlay(a placing b from 1 for 0) as v from t
select replace('k', 'k', a) as v from t
select regexp_replace('k', 'k', a) as v from t
select regexp_extract(a, '(.*)', ['k']) as v from t
select lpad('', 5, a) as v from t
select translate(a, 'q', 'z') as v from t
select reverse(reverse(a)) as v from t
select decode(encode(a)) as v from t
select decode(from_base64(base64(a::blob))) as v from t
select left(a, 9) as v, right(b, 9) as w from t
select position(a in b) as n, a as v from t
select (a, b) as v from t
select array[a, b] as v from t
select array_value(a, b) as v from t
select list_value(*columns('^[ab]$')) as v from t
select [*columns('^[ab]$')] as v from t
select struct_pack(*columns('^[ab]$')) as v from t
select coalesce(unpack(columns('^[ab]$'))) as v from t
select concat(unpack(columns('^[ab]$') || c)) as v from t
select struct_pack(a, b).b as v from t
select struct_pack(t.a, k := b).a as v from t
select min(columns(*)) from w
select columns(w.*) from w, t
select columns(* replace (d as b)) from w
select columns(* rename (d as z)) from w
select columns('b|d') || columns('b|d') from w
select columns('(?i)B') from w
select columns(['B']) from w
select columns(c -> length(c) = 1) from w -- approximate
select columns(c -> c.starts_with('b')) from w
select columns(lambda c: upper(c) = 'B') from w
select columns('^[^b]') from w
select columns('b' || '') from w -- approximate
select * glob 'b*' from w
select * not similar to 'b' from w
select * exclude b from w
select * exclude (b) like '%' from w
select * replace d as b from w
select * rename b as z from w
select * rename (b as d, d as b) from w
select * exclude (b) rename (d as b) from w
select * replace (d as b, b as d) from w
select * replace (f as b) rename (d as z) from w
select * like 'b' as z from w -- approximate
select s.* exclude (x) from t
select s.* replace (a as x) from t
select main.t.a as v from main.t
select memory.main.t.s.x as v from memory.main.t
select memory.t.a as v from t
select "A" as v from t
select 'a' as v, "a" as w from t
select a v from t
select a as 'v' from t
select x.a as v from x: t
from t
table t
from t select a
from t, u select #2, #7
from (values ('k')) v(a), t select t.b as v
values ((select a from t))
select * from (values ((select a from t), (select b from t))) v
select col0 as v from t, lateral (values (a))
select unnest(l) as v, generate_subscripts(l, 1) as n from u
select unnest(l).upper() as v from u
select upper(unnest(l)) as v from u
select v from u, unnest(l) with ordinality as x(v, n)
select x as v from u, unnest(l) x
select x.unnest as v from u, unnest(l) x
select unnest as v from u, unnest(l)
select * from t, unnest([s]) x
select x.x as v from t, unnest([s]) k(x)
select unnest([[a]], recursive := true) as v from t
select unnest([[s]], max_depth := 3) from t -- approximate
select unnest({'k': s}, recursive := true) from t -- approximate
select unnest({'k': s}, recursive := true, keep_parent_names := true) from t -- approximate
select unnest(row(a, b)) from t -- approximate
select * from repeat_row('k', num_rows := 1), t -- approximate
select * from range(1) r, t
select * from query_table('t') -- approximate
select * from query_table(t) -- approximate
with k as (from t) select a as v from query_table(k) -- approximate
select * from query('select a as v from t') -- approximate
select * from (summarize t) -- approximate
select min as v from (summarize select a from t) -- approximate
select * from (describe t) -- approximate
summarize t -- approximate
select * from histogram_values(t, a) -- approximate
select a as v from t natural join u
select a as v from (select a from t) x right join u using (a)
select x.a as v from (select a from t) x full join u using (a)
select a as v from t join (select 1 as id) x using (id) where b = any (select b from w)
select (select t.b) as v from t
select (select b from (select 1)) as v from t
select (select b from w) as v from t
select (select a from w) as v from t
select (from w select a) as v from t
select (select x from (select a as x)) as v from t
select b as x, (select x) as v from t
select b as a, a as v from t
select b as x, alias.x as v from t
select b as a, alias.a as v from t
select c as d, (select d from w) as v from t
select lead(a, 0) over w as v from t window w as (order by b)
select nth_value(a, 1) over () as v from t
select first_value(a order by b) over () as v from t
select last_value(a ignore nulls) over () as v from t
select lag(a, 5, b) over () as v from t
select list(a) over (rows between current row and current row exclude no others) as v from t
select list_aggregate([a], 'max') as v from t
select list_filter([a], x -> x <> b) as v from t
select list_transform([1], (x, i) -> a) as v from t
select list_transform([1], lambda x, i: a) as v from t
select list_transform([s], lambda k: k.x) as v from t
select list_transform([1], lambda a: t.a) as v from t
select list_reduce([a], lambda x, y: x || y, b) as v from t
select [[y || x for y in [b]] for x in [a]] as v from t
select [x for x, i in [a] if i = 1] as v from t
select apply([1], x -> a) as v from t -- approximate
select a.concat(b).upper() as v from t
select t.a.upper() as v from t
select s.x.upper() as v from t
select t.to_json() as v from t
select 'k'.concat(a) as v from t
select ('k').concat(a) as v from t
select a.left(9) as v from t
select a.replace('q', b) as v from t
select a.trim() as v, b.substring(1, 9) as w from t
select a.max() as v from t
select a.string_split(',').unnest() as v from t
select l.list_extract(1) as v from u
select if(true, a, b) as v from t
select case a when a then b end as v from t
select a::variant as v from t
select (t::variant).b as v from t
select alias(a) as v from t
select stats(a) as v from t
select typeof(a) as v from t
select error(a) as v from t where false
select "upper"(a) as v from t
select main.upper(a) as v from t
select "||"(a, b) as v from t -- approximate
select a operator(||) b as v from t
select rowid as v from t -- approximate
select a as v from t order by all
select a as v from t limit 100%
select a as v from t fetch first 1 rows only
select a as v from t offset 0
(select a as v from t) union (select b from t) order by v limit 3
select a as v from t intersect select a from t union all select d from u
select a as v from t union all by name select b as w from t union all select d, e from u
select a as v from t except all select b from t
select a, b from t union by name select d as b, e as "A" from u
with x(p) as (select a, b from t) select * from x
with t as (select b as a from t) select a from t
with t as (select b as a from main.t) select main.t.a from main.t
with x as (select a from t), y as (with x as (select b as a from t) from x) from y
with x as (select a from t) select (with x as (select d as a from u) select a from x) as v, a from x
with x as not materialized (from t) select a from x
with recursive x(n, v) using key (n) as (select 0, a from t union all select n + 1, (select b from t) from x where n < 1) from x
with recursive x(n, v) using key (n) as (select 0, a from t union select x.n + 1, r.v || (select b from t) from x, recurring.x r where x.n < 1) from x
with recursive x as (select 0 as n, a as v from t union all select n + 1, d from x, u where n < 1) from x
with recursive t as (select 0 as n, d as a from u union all select n + 1, a from t where n < 1) from t
with recursive x as (select a from t), y as (from x) from y
pivot t on a using first(b) group by c -- approximate
pivot t on a in ('<t.a>' as k) using first(b) group by c -- approximate
pivot t on a in (select a from t) using first(b) group by c -- approximate
pivot t on a, b using first(c) group by id -- approximate
pivot (select a, b from t) on a -- approximate
pivot (select a, b, c from t) using first(b) group by a -- approximate
pivot (select a, b from t) on a in ('<t.a>' as k) using first(b) || 'x' -- approximate
pivot_wider (select a, b from t) on a in ('<t.a>' as k) using first(b) -- approximate
pivot_longer w on b, d -- approximate
unpivot w on columns('^[bd]')
unpivot w on upper(b), d
unpivot w on 'b', 'd' -- approximate
unpivot w on * exclude (id)
from w unpivot (v for k in (columns('^[bd]')))
from w unpivot (v for k in (b as 'x', d as 'y')) where true
select k from (select a, b, c from t) pivot (first(b) for a in ('<t.a>' as k) group by c)
select $$a$$ as k, b as v from t
select E'\'' as k, b as v from t
select date_part('year', date '2020-01-01') as k, a as "v w" from t
select a as "v.w", b as "x""y" from t
select (select max(x.a) from t x) || b as v from t
select a in (select b from t) as k, a not between b and c as j, a like b escape 'k' as i, a is null as h from t
select t.* from (t cross join u) 
select j.* from (t cross join w) j
select j.b as v from (t cross join w) j(id, b)
select z from (t cross join w) j(id, z)
select * from t join u on true join w on true
select * from t join (u join w using (d)) on true
select * from t full join u full join w using (d) using (a)
select unnamed_subquery.a from (from t)
select unnamed_subquery2.d as v from (from t), (from u) -- approximate
select unnamed_subquery.a as v from (select b as a from t), (select d from u) -- approximate
select w as v from w, (select a as w from t)
select a as t, t as v from t -- approximate
select s.x as v from t, (select d as x from u) s
select s.y as v from t, (select d as x from u) s
select current_date as k, a as current_user from t
select user as v from (select a as user from t)
select current_user as v from (select a as "current_user" from t)
select current_date as v from (select a as "current_date" from t)
select current_schema as v, current_timestamp as w, localtime as x, current_catalog as y, session_user as z, current_role as r from (select a as current_schema, a as "current_timestamp", a as "localtime", a as "current_catalog", a as "session_user", a as "current_role" from t)
select date as v, year as w, interval as x from (select a as date, b as year, c as "interval" from t)
select true as k, "true" as v from (select a as "true" from t)
select extract('year' from date '2020-01-01') as k, trim(a, b) as v from t
select max(a) filter (where b <> 'k') as v from t having true
select a as v from t group by 1
select finalize(max(a) export_state) as v from t -- approximate
select ("a") from t
select +id as k, a::text from t
select s.x, s['y'], l[1] from t, u
select (s).x, (t.a) from t
select * from t as x(id, b, a) where true
select cast(t as varchar) as v from t
select count(t.*) as v from t
select max(t) as v from t
select a as v from t x where exists (from u where u.a = x.a) or true
select v from (select 'k' as v, a as V from t) 
select "V_1" as v from (select 'k' as v, a as V from t) 
select "upper(a)" as v from (select upper(a) from t) -- approximate
select "upper(a)" as v from (select upper(a) from t), (select 1 as k) -- approximate
select * from (select upper(a) from t) union all by name select upper(a) from u -- approximate
select "upper(a)" as v from (select upper(a) from t union all by name select d as "upper(a)" from u) -- approximate
select d as "upper(a)" from u union all by name select upper(a) from t -- approximate
select "upper(a)" as v from (select upper(a), b as "upper(a)" from t) -- approximate
select b as "upper(a)", (select "upper(a)" from (select upper(a))) as v from t -- approximate
select a as "é", b as "É" from t
select * from ((select a, b as c, c from t) union all (select a, d, e from u)) x(p, q)
select list_transform([{'x': a}], lambda s: s.x) as v from t -- approximate
select * ~ 'd' from u -- approximate
select * similar to 'a.*' from (select a from t) x, (select d as "A" from u) y
select * similar to 'a.*' from t full join u using (a)
select a as z, * rename (b as z), z as v from t
select * from u, unnest(l) with ordinality as x(v)
select * from u, unnest(l) with ordinality as x(v, n)
select * from t, range(1) with ordinality as x(v, n)
select a_1 as v from (select * from u, t)
select columns(['a']) from t full join u using (a), t x -- approximate
select list_transform([b], lambda a: a.lower()) as v from t -- approximate
select list_transform([b], lambda k: k.lower()) as v from t
select n.s.x.lower() as v from (select *, a as x from t) n -- approximate
