-- The catalog as release 0.1.0 wrote it. Later releases must open it as it is.
PRAGMA page_size = 4096;
PRAGMA auto_vacuum = 0;
PRAGMA application_id = 1633905731;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE datasets (
    id INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    dropped INTEGER NOT NULL DEFAULT 0,
    type TEXT NOT NULL,
    physical INTEGER NOT NULL,
    definition BLOB,
    drop_order INTEGER,
    UNIQUE (name, namespace, dropped)
);
INSERT INTO "datasets" VALUES(1,'acl://prod','shop.main.customers',0,'TABLE',0,X'E05B94513BB7E344A9302C9ECF4C7CC4',NULL);
INSERT INTO "datasets" VALUES(2,'postgres://pg.prod:5432','sales.public.customers',0,'TABLE',1,NULL,NULL);
INSERT INTO "datasets" VALUES(3,'acl://prod','shop.main.orders',0,'TABLE',0,X'D93A7B30D31E6F90CC77A2B9E11D7B33',NULL);
INSERT INTO "datasets" VALUES(4,'postgres://pg.prod:5432','sales.public.orders',0,'TABLE',1,NULL,NULL);
INSERT INTO "datasets" VALUES(5,'acl://prod','shop.main.revenue_by_city',0,'VIEW',0,X'18ED0B985C5B96A78CCC7F5198707C89',NULL);
INSERT INTO "datasets" VALUES(6,'acl://prod','shop.main.big_orders',0,'TABLE_FUNCTION',0,X'D91CEA72AE97F2181DA03E182EE959D3',NULL);
INSERT INTO "datasets" VALUES(7,'postgres://pg.prod:5432','sales.public.recent',0,'VIEW',1,X'7468485124FDB0DE7DC167271E90F954',NULL);
INSERT INTO "datasets" VALUES(8,'acl://prod','mart.main.profiles',0,'TABLE',0,X'0F59C4E1C2230A8A22815C70BA01905C',NULL);
INSERT INTO "datasets" VALUES(9,'acl://prod/source/lake','main.profiles',0,'TABLE',1,NULL,NULL);
INSERT INTO "datasets" VALUES(10,'acl://prod','mart."q4.final".Scores',0,'TABLE',0,NULL,NULL);
INSERT INTO "datasets" VALUES(11,'acl://prod/function','score',0,'FUNCTION',0,NULL,NULL);
INSERT INTO "datasets" VALUES(12,'file','/data/in/rates.parquet',0,'FILE',1,NULL,NULL);
INSERT INTO "datasets" VALUES(13,'acl://prod/source/lake','main.archive',0,'TABLE',1,NULL,NULL);
INSERT INTO "datasets" VALUES(14,'acl://prod','mart.main.model__tmp',1,'TABLE',0,NULL,1);
INSERT INTO "datasets" VALUES(15,'acl://prod','mart.main.model',0,'TABLE',0,NULL,NULL);
CREATE TABLE edges (
    target INTEGER NOT NULL,
    target_column TEXT NOT NULL,
    target_field TEXT NOT NULL,
    source INTEGER NOT NULL,
    source_column TEXT NOT NULL,
    source_field TEXT NOT NULL,
    type TEXT NOT NULL,
    subtype TEXT NOT NULL,
    masking INTEGER NOT NULL,
    defined INTEGER NOT NULL,
    job TEXT NOT NULL,
    approximate INTEGER NOT NULL,
    truncated INTEGER NOT NULL,
    PRIMARY KEY (
        target, target_column, target_field, source, source_field, type, subtype, masking, defined
    )
) WITHOUT ROWID;
INSERT INTO "edges" VALUES(8,'','',1,'id','id','INDIRECT','JOIN',0,0,'dbt.profiles',0,0);
INSERT INTO "edges" VALUES(8,'id','id',1,'id','id','DIRECT','IDENTITY',0,0,'dbt.profiles',0,0);
INSERT INTO "edges" VALUES(8,'tax_id','tax_id',1,'ssn','ssn','DIRECT','IDENTITY',0,0,'dbt.profiles',0,0);
INSERT INTO "edges" VALUES(1,'address','address',2,'address','address','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(5,'','',2,'address','address.city','INDIRECT','GROUP_BY',0,1,'',0,0);
INSERT INTO "edges" VALUES(5,'city','city',2,'address','address.city','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(1,'card','card',2,'card','card','DIRECT','TRANSFORMATION',1,1,'',0,0);
INSERT INTO "edges" VALUES(1,'id','id',2,'id','id','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(5,'','',2,'id','id','INDIRECT','JOIN',0,1,'',0,0);
INSERT INTO "edges" VALUES(1,'name','name',2,'name','name','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(1,'ssn','ssn',2,'ssn','ssn','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(8,'','',3,'customer_id','customer_id','INDIRECT','JOIN',0,0,'dbt.profiles',0,0);
INSERT INTO "edges" VALUES(8,'spend','spend',3,'items','items[].price','DIRECT','AGGREGATION',0,0,'dbt.profiles',0,0);
INSERT INTO "edges" VALUES(3,'total','total',4,'amount','amount','DIRECT','TRANSFORMATION',0,1,'',0,0);
INSERT INTO "edges" VALUES(5,'revenue','revenue',4,'amount','amount','DIRECT','AGGREGATION',0,1,'',0,0);
INSERT INTO "edges" VALUES(5,'revenue','revenue',4,'amount','amount','INDIRECT','CONDITIONAL',0,1,'',0,0);
INSERT INTO "edges" VALUES(6,'','',4,'amount','amount','INDIRECT','FILTER',0,1,'',0,0);
INSERT INTO "edges" VALUES(7,'amount','amount',4,'amount','amount','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(3,'customer_id','customer_id',4,'customer_id','customer_id','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(5,'','',4,'customer_id','customer_id','INDIRECT','JOIN',0,1,'',0,0);
INSERT INTO "edges" VALUES(3,'id','id',4,'id','id','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(6,'id','id',4,'id','id','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(7,'id','id',4,'id','id','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(13,'id','id',4,'id','id','DIRECT','IDENTITY',0,0,'physical:INSERT',0,0);
INSERT INTO "edges" VALUES(3,'items','items',4,'items','items','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(3,'','',4,'tenant','tenant','INDIRECT','FILTER',0,1,'',0,0);
INSERT INTO "edges" VALUES(8,'','',8,'id','id','INDIRECT','FILTER',0,0,'sql:fcaeced5b0465d17',0,0);
INSERT INTO "edges" VALUES(8,'spend','spend',8,'spend','spend','DIRECT','TRANSFORMATION',0,0,'sql:ce97a0c22b9859f4',0,0);
INSERT INTO "edges" VALUES(8,'id','id',9,'id','id','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(8,'spend','spend',9,'spend','spend','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(8,'tax_id','tax_id',9,'tax_id','tax_id','DIRECT','IDENTITY',0,1,'',0,0);
INSERT INTO "edges" VALUES(10,'score','score',11,'','','DIRECT','TRANSFORMATION',0,0,'sql:eed4329eb5c75d87',1,0);
INSERT INTO "edges" VALUES(10,'rate','rate',12,'rate','rate','DIRECT','IDENTITY',0,0,'sql:eed4329eb5c75d87',1,0);
INSERT INTO "edges" VALUES(15,'id','id',14,'id','id','DIRECT','IDENTITY',0,0,'sql:826330660e7c5972',0,0);
CREATE TABLE fields (
    dataset INTEGER NOT NULL,
    position INTEGER NOT NULL,
    key TEXT NOT NULL,
    path TEXT NOT NULL,
    type TEXT NOT NULL,
    PRIMARY KEY (dataset, position)
) WITHOUT ROWID;
INSERT INTO "fields" VALUES(1,0,'id','id','INTEGER');
INSERT INTO "fields" VALUES(1,1,'name','name','VARCHAR');
INSERT INTO "fields" VALUES(1,2,'ssn','ssn','VARCHAR');
INSERT INTO "fields" VALUES(1,3,'card','card','VARCHAR');
INSERT INTO "fields" VALUES(1,4,'address','address','STRUCT');
INSERT INTO "fields" VALUES(1,5,'addresscity','address.city','VARCHAR');
INSERT INTO "fields" VALUES(1,6,'addresszip','address.zip','VARCHAR');
INSERT INTO "fields" VALUES(1,7,'notes','notes','');
INSERT INTO "fields" VALUES(3,0,'id','id','INTEGER');
INSERT INTO "fields" VALUES(3,1,'customer_id','customer_id','INTEGER');
INSERT INTO "fields" VALUES(3,2,'total','total','DOUBLE');
INSERT INTO "fields" VALUES(3,3,'items','items','STRUCT[]');
INSERT INTO "fields" VALUES(3,4,'itemssku','items[].sku','VARCHAR');
INSERT INTO "fields" VALUES(3,5,'itemsprice','items[].price','DECIMAL(9,2)');
INSERT INTO "fields" VALUES(5,0,'city','city','VARCHAR');
INSERT INTO "fields" VALUES(5,1,'revenue','revenue','DOUBLE');
INSERT INTO "fields" VALUES(6,0,'id','id','INTEGER');
INSERT INTO "fields" VALUES(7,0,'id','id','INTEGER');
INSERT INTO "fields" VALUES(7,1,'amount','amount','DOUBLE');
INSERT INTO "fields" VALUES(8,0,'id','id','INTEGER');
INSERT INTO "fields" VALUES(8,1,'tax_id','tax_id','VARCHAR');
INSERT INTO "fields" VALUES(8,2,'spend','spend','DOUBLE');
INSERT INTO "fields" VALUES(10,0,'score','score','DOUBLE');
INSERT INTO "fields" VALUES(10,1,'rate','rate','DOUBLE');
INSERT INTO "fields" VALUES(13,0,'id','id','INTEGER');
INSERT INTO "fields" VALUES(15,0,'id','id','INTEGER');
CREATE TABLE grants (
    dataset INTEGER NOT NULL,
    role TEXT NOT NULL,
    field TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (dataset, role, field, value)
) WITHOUT ROWID;
INSERT INTO "grants" VALUES(1,'analyst','','rls');
INSERT INTO "grants" VALUES(1,'analyst','','select');
INSERT INTO "grants" VALUES(1,'analyst','address.city','visible');
INSERT INTO "grants" VALUES(1,'analyst','id','visible');
INSERT INTO "grants" VALUES(1,'analyst','name','visible');
INSERT INTO "grants" VALUES(1,'analyst','ssn','masked');
INSERT INTO "grants" VALUES(1,'etl','','insert');
INSERT INTO "grants" VALUES(1,'etl','','select');
INSERT INTO "grants" VALUES(1,'etl','address','visible');
INSERT INTO "grants" VALUES(1,'etl','card','visible');
INSERT INTO "grants" VALUES(1,'etl','id','visible');
INSERT INTO "grants" VALUES(1,'etl','name','visible');
INSERT INTO "grants" VALUES(1,'etl','ssn','visible');
INSERT INTO "grants" VALUES(8,'analyst','','select');
INSERT INTO "grants" VALUES(8,'analyst','id','visible');
INSERT INTO "grants" VALUES(8,'analyst','spend','visible');
INSERT INTO "grants" VALUES(8,'analyst','tax_id','visible');
CREATE TABLE revision (number INTEGER NOT NULL);
INSERT INTO "revision" VALUES(1);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL,
    outcome TEXT NOT NULL,
    time TEXT NOT NULL,
    job_namespace TEXT NOT NULL,
    job TEXT NOT NULL,
    namespace TEXT,
    name TEXT,
    UNIQUE (run_id, outcome)
);
INSERT INTO "runs" VALUES(1,'38a01d76-c518-5afc-9b94-14cb038b4370','COMPLETE','2026-11-03T09:16:03.123456Z','acl://prod/client/flight','dbt.profiles','acl://prod','mart.main.profiles');
INSERT INTO "runs" VALUES(2,'2c6e5af1-5b9d-5891-90d2-786607a2882e','FAIL','2026-11-03T09:16:10.123456Z','acl://prod/client/flight','dbt.profiles','acl://prod','mart.main.profiles');
INSERT INTO "runs" VALUES(3,'1fdaa47a-21ac-5365-934a-42c53f6d327f','ABORT','2026-11-03T09:16:17.123456Z','acl://prod/client/session','sql:6cda97d910e75504','acl://prod','mart.main.profiles');
INSERT INTO "runs" VALUES(4,'163990cd-9f59-57e1-acf2-23648195c146','COMPLETE','2026-11-03T09:16:24.123456Z','acl://prod/client/gateway','sql:ce97a0c22b9859f4','acl://prod','mart.main.profiles');
INSERT INTO "runs" VALUES(5,'fb5ee05b-8ff0-5a2d-8e7a-a74358a96b3b','COMPLETE','2026-11-03T09:16:31.123456Z','acl://prod/client/gateway','sql:fcaeced5b0465d17','acl://prod','mart.main.profiles');
INSERT INTO "runs" VALUES(6,'80798e70-401c-5194-a03a-d707995ba3d6','COMPLETE','2026-11-03T09:16:38.123456Z','acl://prod/client/quack','sql:671cab83f5235028',NULL,NULL);
INSERT INTO "runs" VALUES(7,'dcf7bebe-2ae8-53d7-8569-e39a2aae958d','COMPLETE','2026-11-03T09:16:45.123456Z','acl://prod/client/flight','sql:eed4329eb5c75d87','acl://prod','mart."q4.final".Scores');
INSERT INTO "runs" VALUES(8,'7c6a3a8e-cf58-5e71-8987-5a59385334f7','COMPLETE','2026-11-03T09:16:52.123456Z','acl://prod/client/operator','physical:INSERT','acl://prod/source/lake','main.archive');
INSERT INTO "runs" VALUES(9,'760d67d4-fb66-5bee-be6a-eb44ed90baa4','COMPLETE','2026-11-03T09:17:06.123456Z','acl://prod/client/gateway','sql:826330660e7c5972','acl://prod','mart.main.model');
CREATE TABLE sources (
    namespace TEXT NOT NULL,
    alias TEXT NOT NULL,
    type TEXT NOT NULL,
    PRIMARY KEY (namespace, alias)
) WITHOUT ROWID;
INSERT INTO "sources" VALUES('acl://prod/source/lake','lake','DUCKDB');
INSERT INTO "sources" VALUES('postgres://pg.prod:5432','pg','POSTGRES');
CREATE INDEX datasets_by_drop ON datasets (drop_order) WHERE drop_order IS NOT NULL;
CREATE INDEX edges_by_source
    ON edges (source, source_column, job, approximate, truncated);
CREATE INDEX runs_by_target ON runs (name, namespace);
COMMIT;
