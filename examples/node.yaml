# Polls two nodes over Flight SQL and sends their lineage to Marquez. Read "Rights" in
# docs/how-to/node.md first: the token lets its holder run any SQL on the node.
receivers:
  duckdb_acl:
    endpoints:
      - grpc+tls://node-1.example.com:31337
      - grpc+tls://node-2.example.com:31337
    auth:
      oidc:
        issuer: https://login.example.com/realms/main
        client_id: acl-lineage
        client_secret_env: ACL_LINEAGE_CLIENT_SECRET
exporters:
  marquez:
    endpoint: https://marquez.example.com:5000
extensions:
  status:
