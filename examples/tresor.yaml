# The backend's key is a secret in a tresor service, and may be rotated at any time. On a node:
#   CREATE PERSISTENT SECRET ol_key IN corp (TYPE openlineage, API_KEY '...');
# See docs/how-to/node.md, "The key in tresor".
receivers:
  otlp:  # OTLP/HTTP on 127.0.0.1:4318
exporters:
  openlineage:
    endpoint: https://lineage.example.com
    auth:
      secret: {service: tresor/corp, name: ol_key, ttl: 300s}
extensions:
  tresor/corp:
    endpoint: https://secrets.example.com
    oidc:
      client_id: acl-lineage
      client_secret_env: ACL_LINEAGE_CLIENT_SECRET
