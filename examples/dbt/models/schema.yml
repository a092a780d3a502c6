sources:
  - name: raw
    tables:
      - name: customers
        columns:
          - name: ssn
            config: {tags: [pii]}
models:
  - name: mailing_list
    config:
      meta: {owner: growth@example.com}
