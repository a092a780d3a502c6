# One instance with its own disk. Build the image from the Dockerfile, and make the token first:
#   kubectl create secret generic acl-lineage --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: acl-lineage
data:
  config.yaml: |
    receivers:
      otlp:
        protocols:
          http:
            endpoint: ${env:POD_IP}:4318
            auth: {token_env: ACL_LINEAGE_TOKEN}
    processors:
      identity:
    exporters:
      catalog:
        path: lineage.db
        reconcile_interval: 1h
    extensions:
      file_storage: {directory: state}
      status:
        # The kubelet calls the pod's address. The probes need no token; the rest does.
        endpoint: ${env:POD_IP}:13133
        auth: {token_env: ACL_LINEAGE_TOKEN}
      telemetry:
        prometheus:
          endpoint: ${env:POD_IP}:8888
---
apiVersion: v1
kind: Service
metadata:
  name: acl-lineage
spec:
  clusterIP: None
  selector: {app: acl-lineage}
  ports:
    - {name: otlp, port: 4318}
    - {name: status, port: 13133}
    - {name: metrics, port: 8888}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: acl-lineage
spec:
  serviceName: acl-lineage
  replicas: 1  # one instance must see all of a node's facts; to scale out, put Kafka in between
  selector:
    matchLabels: {app: acl-lineage}
  template:
    metadata:
      labels: {app: acl-lineage}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: acl-lineage
          image: acl-lineage
          args: [run, --watch, --config, /etc/acl-lineage/config.yaml]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: ACL_LINEAGE_TOKEN
              valueFrom:
                secretKeyRef: {name: acl-lineage, key: token}
          ports:
            - {name: otlp, containerPort: 4318}
            - {name: status, containerPort: 13133}
            - {name: metrics, containerPort: 8888}
          startupProbe:  # a large store is checked, and perhaps upgraded, before any port opens
            httpGet: {path: /readyz, port: status}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: config, mountPath: /etc/acl-lineage}
            - {name: data, mountPath: /var/lib/acl-lineage}
      volumes:
        - name: config
          configMap: {name: acl-lineage}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
