version: 2
sources:
  - name: node
    database: node
    schema: main
    tables:
      - name: customers
models:
  - name: people
    description: PLANTED_DESCRIPTION
    config:
      meta: {owner: PLANTED_OWNER@example.com}
    columns:
      - name: id
      - name: no_longer_there
