# `node.duckdb` stands for a duckdb-acl node that dbt has attached under the alias `node`.
shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: dev.duckdb
      attach:
        - {path: node.duckdb, alias: node}
