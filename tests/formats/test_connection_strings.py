"""Secrets are cut from addresses in every driver's spelling, and nothing else that names data."""

import pytest

from acl_lineage_pipeline._formats.connection_strings import (
    clean_name,
    clean_namespace,
    clean_prose,
)

CUT = {
    "postgres://u:pw@h:5432": "postgres://h:5432",
    "postgres://u:p@w@h:5432/d": "postgres://h:5432/d",
    "postgres://u:p/w@h:5432": "postgres://h:5432",
    "postgres://u:12/w@h:5432/d": "postgres://h:5432/d",
    "postgres://u:p@ss/w@h/d": "postgres://h/d",
    "postgres://u:p?w=1@h": "postgres://h",
    "postgres://u:p w@h": "postgres://h",
    "postgres://u:p://w@h": "postgres://h",
    "postgresql+psycopg2://u:pw@h/d?sslmode=require&sslpassword=pw": "postgresql+psycopg2://h/d",
    "postgres://h:5432?user=a@b&password=pw": "postgres://h:5432",
    "jdbc:postgresql://h/d?password=p&w&currentSchema=hr": "jdbc:postgresql://h/d?currentSchema=hr",
    "redis://:pw@h:6379/0": "redis://h:6379/0",
    "mongodb://u:pw@a:1,b:2/d?authSource=admin": "mongodb://a:1,b:2/d",
    "s3://AKIA:se/cret@bucket/x": "s3://bucket/x",
    "abfss://u:pw@account": "abfss://account",
    "jdbc:sqlserver://h:1433;user=u;password=p@w": "jdbc:sqlserver://h:1433",
    "jdbc:sqlserver://h;encrypt=true;password=pw;": "jdbc:sqlserver://h",
    "sqlserver://h;password={p;w=1};databaseName=hr": "sqlserver://h;databaseName=hr",
    "sqlserver://h;databaseName=hr; User Id=u; Password=p w": "sqlserver://h;databaseName=hr",
    "sqlserver://h;password=p;w;instanceName=a": "sqlserver://h;instanceName=a",
    "jdbc:oracle:thin:u/pw@h": "jdbc:oracle:thin:@h",
    'jdbc:oracle:thin:u/"p@ w"@//h:1521/s': "jdbc:oracle:thin:@//h:1521/s",
    "jdbc:oracle:oci:u/p@w@(DESCRIPTION=(HOST=h))": "jdbc:oracle:oci:@(DESCRIPTION=(HOST=h))",
    "jdbc:oracle:thin:u/pw@tcps://h:1522/s": "jdbc:oracle:thin:@tcps://h:1522/s",
    "oracle://u/pw@h:1521": "oracle://h:1521",
    "u/pw@h:1521/service": "h:1521/service",
    "u/pw@//h/service": "//h/service",
    "u:pw@tcp(h)/d": "tcp(h)/d",
    "u:p@ss/w@tcp(h:3306)/d?parseTime=true": "tcp(h:3306)/d",
    "u:pw@unix(/run/mysql.sock)/d": "unix(/run/mysql.sock)/d",
    "mysql://u:pw@tcp(h:3306)/d": "mysql://tcp(h:3306)/d",
    "u:pw@/d": "/d",
    "u:pw@account/db/schema": "account/db/schema",
    "jdbc:mysql://address=(host=h)(password=pw)/d": "jdbc:mysql://address=(host=h)()/d",
    "jdbc:mysql://(host=h,password=pw,port=1)/d": "jdbc:mysql://(host=h,port=1)/d",
    "jdbc:db2://h:50000/d:password=pw;user=u;": "jdbc:db2://h:50000/d",
    "jdbc:teradata://h/PASSWORD=pw,DATABASE=d": "jdbc:teradata://h/DATABASE=d",
    "jdbc:teradata://h/DATABASE=d,PASSWORD=pw": "jdbc:teradata://h/DATABASE=d",
    "jdbc:h2:mem:d;PASSWORD=pw": "jdbc:h2:mem:d",
    "jdbc:hive2://h:10000/d;ssl=true;trustStorePassword=pw": "jdbc:hive2://h:10000/d",
    "jdbc:databricks://h:443;httpPath=/sql/1;UID=token;PWD=pw": (
        "jdbc:databricks://h:443;httpPath=/sql/1"
    ),
    "jdbc:bigquery://h;ProjectId=p;OAuthPvtKey=pw": "jdbc:bigquery://h;ProjectId=p",
    "jdbc:snowflake://a/?db=d&private_key_file_pwd=pw&role=r": "jdbc:snowflake://a/?db=d",
    "mssql+pyodbc:///?odbc_connect=Server%3Dh%3BPWD%3Dpw": "mssql+pyodbc:///",
    "host=h password='p w' dbname=d": "host=h dbname=d",
    "host=h user=u passwd=pw db=d": "host=h user=u db=d",
    "host=h PASSWORD = pw": "host=h",
    "Driver={x};Server=h;UID=u;PWD={p}};w};Database=d": "Driver={x};Server=h;UID=u;Database=d",
    'Server=h;Password="p;w=";Database=d': "Server=h;Database=d",
    "AccountName=a;AccountKey=pw==;Suffix=core": "AccountName=a;Suffix=core",
    "Endpoint=sb://h/;SharedAccessKey=pw=;EntityPath=q": "Endpoint=sb://h/;EntityPath=q",
    "md:db?motherduck_token=pw": "md:db",
    "https://token@h/x.csv?pw": "https://h/x.csv",
    "https://h/export?api_key=pw&sheet=2": "https://h/export?sheet=2",
    "https://h/x#access_token=pw": "https://h/x",
    "https://a.blob/x?sv=2024&se=2026-01-01&sp=r&sig=pw%3D": "https://a.blob/x",
    "s3://b/x?X-Amz-Date=1&X-Amz-Credential=pw&X-Amz-Signature=pw": "s3://b/x",
    "x.parquet?X-Amz-Signature=pw&y=1": "x.parquet?y=1",
    '"s3://b/x?sig=pw"': '"s3://b/x"',
    '"host=h password=pw".main.t': '"host=h".main.t',
    "kafka://u:pw@a:9092,kafka://u:pw@b:9092": "kafka://a:9092,kafka://b:9092",
    "kafka://a:9092,kafka://u:pw@b:9092": "kafka://a:9092,kafka://b:9092",
    "pg://a/d?password=pw,pg://b/d?password=pw": "pg://a/d,pg://b/d",
    "a:pw@tcp(h)/d,b:pw@tcp(i)/d": "tcp(h)/d,tcp(i)/d",
    "copy postgres://u:pw@a/d to mysql://u:pw@b/d": "copy postgres://a/d to mysql://b/d",
    "copy_postgres://u:pw@a/d_to_mysql://u:pw@b/d": "copy_postgres://a/d_to_mysql://b/d",
    "load jdbc:oracle:thin:u/pw@h daily": "load jdbc:oracle:thin:@h daily",
    "load host=h password=pw daily": "load host=h daily",
    "sqoop --password pw --table t": "sqoop --table t",
    "attach (USER 'u', PASSWORD 'p w')": "attach (USER 'u', )",
    'read {"host": "h", "password": "pw"}': 'read {"host": "h", }',
    "load {password: pw, db: d}": "load {, db: d}",
    'read {"db_password": "pw", "api_key": "pw"}': "read {, }",
    "run --verbose --client-secret pw x": "run --verbose x",
    "sqlplus u/pw@orcl": "sqlplus orcl",
    "c##u/pw@h:1521/s": "h:1521/s",
    "jdbc:tibero:thin:u/pw@h:8629:d": "jdbc:tibero:thin:@h:8629:d",
    "jdbc:mysql:u:pw@h/d": "jdbc:mysql:h/d",
    "ann@example.com:pw@tcp(h)/d": "tcp(h)/d",
    "corp\\u:pw@h:1433/d": "h:1433/d",
    "u:pw@cloudsql(p:r:i)/d": "cloudsql(p:r:i)/d",
    "a->u:pw@tcp(h)/d": "a->tcp(h)/d",
    "load/u:pw@tcp(h)/d": "load/tcp(h)/d",
    ":pw@h:6379": "h:6379",
    "//u:pw@h/d": "//h/d",
    "postgres:/u:pw@h/d": "postgres:/h/d",
    "postgres:\\/\\/u:pw@h\\/d": "postgres:\\/\\/h\\/d",
    "postgres%3A%2F%2Fu%3Apw%40h%2Fd": "postgres%3A%2F%2Fh%2Fd",
    "postgres://u:?p=w@h/d": "postgres://h/d",
    "s3://AKIA:123/pw@b/x": "s3://b/x",
    "host=h password=p\\ w dbname=d": "host=h dbname=d",
    "host=h password='p w": "host=h",
    "host=h db_pass=pw": "host=h",
    "h:6379,auth=pw": "h:6379",
    "Server=h;PSW=pw;Application Key=pw": "Server=h",
    "account=a private_key_base64=pw db=d": "account=a db=d",
    "fs.azure.account.key.a.dfs.core.windows.net=pw x": " x",
    "jdbc:teradata://h/LOGDATA=u@@pw,DATABASE=d": "jdbc:teradata://h/DATABASE=d",
    "https://h/x?pass%77ord=pw&x[password]=pw&keyword=k": "https://h/x?keyword=k",
}
ALSO_IN_PROSE = {
    "load u:pw@db.example.com daily": "load db.example.com daily",
    "user:p@w@x.y.rds.amazonaws.com": "x.y.rds.amazonaws.com",
    "from u:pw@pg.internal.": "from pg.internal.",
    "from u:pw@10.0.0.7": "from 10.0.0.7",
    "from u:pw@[fd00::7]": "from [fd00::7]",
    "from u:pw@localhost": "from localhost",
    "from root:hunter2@db": "from db",
    "from etl:Tr0ub4dor&3@db": "from db",
    "get Bearer eyJhbGciOi.eyJzdWIi.c2ln-_ daily": "get  daily",
    "get bearer s3cr3t": "get ",
    "get -H 'Authorization: Bearer pw' x": "get -H '' x",
    "get Authorization=Bearer pw x": "get  x",
    "get Authorization: Basic dTpwdw== x": "get  x",
    "create user u identified by pw; grant": "create user u ; grant",
    "alter user 'u'@'%' identified with sha2 by 'p w' replace 'pw' x": "alter user 'u'@'%'  x",
    "grant all on d.* to u identified by password 'pw'": "grant all on d.* to u ",
    'link l connect to u identified by "p w" using x': "link l connect to u  using x",
    "create role r with login password 'p w'": "create role r ",
    "u IDENTIFIED BY pw": "u ",
    "mysqldump -h h -P3306 -uroot -ppw d": "mysqldump -h h -P3306 -uroot d",
    "curl -s -u u:pw https://h": "curl -s https://h",
}
CUT |= ALSO_IN_PROSE | {"u identified by 'p w' x": "u  x", "u identified by hunter2": "u "}
ORDINARY = [
    "task:load@daily",
    "admin:cleanup@daily",
    "task:load2@prod.eu",
    "task:${name}_1@daily",
    "build:#12@main",
    "model:orders@1.2.3",
    "postgres:16@sha256:0a1b",
    "user:ann2@example.com",
    "reviewer:ann@example.co.uk",
    "owner:ann@mail.example.com",
    "serviceAccount:etl@p.iam.gserviceaccount.com",
    "Bearer bonds, and bearer 10-year notes",
    "Send a Bearer token, a bearer OAuth2 one, as Authorization: Bearer <token>",
    "Authorization: basic users only",
    "Each user is identified by email",
    "Data on sales to customers identified by email",
    "mysql -p then mkdir",
]
KEPT = [
    "cassandra://h?keyspace=sales",
    "iceberg://h?warehouse=sales",
    "https://h/x?author=a&user=b&token_id=c&mode=d&st=e&policy=f&concert=g&monkey=h",
    "mysql://h:3306/t@v2",
    "postgres://h:5432/d,ann@example.com",
    "file:data/a@b/c",
    "s3://b/50%40off",
    "users.reset_password:send",
    "sqlserver://h;databaseName=sales",
    "https://h/export?gid=1&format=csv",
    "jdbc:oracle:thin:@h:1521:sid",
    "abfss://container@account.dfs.core.windows.net",
    "s3://b/part-?.csv",
    "s3://b/day=1/token=ETH/a@example.com.csv",
    "hdfs://[::1]:8020/a@b",
    "kafka://a:9092,b:9092/x@y",
    "dbfs:/Users/ann@example.com/t",
    "C:\\data\\a@b/c",
    "git@example.com:org/repo.git",
    "snowflake://account/db/@stage",
    "load user=ann key=7 country_code=US",
    "reset password daily",
]


@pytest.mark.parametrize("clean", [clean_name, clean_namespace])
def test_secrets_are_cut_and_cutting_again_changes_nothing(clean):
    assert {given: clean(given) for given in CUT} == CUT
    kept = [*KEPT, *CUT.values()]
    assert list(map(clean, kept)) == kept


@pytest.mark.parametrize("given", ["u:pw@h", "u/pw@h", "u:p@w@h"])
def test_a_bare_host_after_a_password_is_known_only_in_a_namespace(given):
    assert (clean_namespace(given), clean_name(given)) == ("h", given)
    assert clean_namespace(f"{given},{given}") == "h,h"


def test_prose_loses_a_secret_that_its_words_give_away_and_nothing_else():
    assert {given: clean_prose(given) for given in ALSO_IN_PROSE} == ALSO_IN_PROSE
    kept = [*ORDINARY, "Rows are identified by 'id', and files identified by sha256."]
    assert list(map(clean_prose, kept)) == kept
    assert list(map(clean_name, ORDINARY)) == ORDINARY


def test_a_job_named_after_a_time_keeps_its_name():
    assert clean_name("dag:load@2026-01-01T10:30") == "dag:load@2026-01-01T10:30"


def test_a_description_loses_its_secrets_and_keeps_its_sentences():
    prose = "See https://wiki or ask ann@example.com. Here token = the coin. From {}, daily."
    assert clean_prose(prose.format("mysql://u:pw@h/d")) == prose.format("mysql://h/d")
