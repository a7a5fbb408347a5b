# An application whose pods share limits through Redis. Each asks its own sidecar on 127.0.0.1:7400
# (HTTP) or 127.0.0.1:7401 (RESP). Needs Kubernetes 1.29 or later, and the store's address:
#   kubectl create secret generic sluicegate --from-literal=store=redis://:PASSWORD@redis:6379
apiVersion: v1
kind: ConfigMap
metadata:
  name: sluicegate-rules
data:
  rules.yaml: |
    rules:
      - name: preorder-total
        match: { api: preorder }
        limit: 5000/s
      - name: merchant
        match: { api: preorder }
        per: [merchant]
        limit: 1000/s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 3
  selector:
    matchLabels: { app: orders }
  template:
    metadata:
      labels: { app: orders }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "7402" }
    spec:
      # As an init container that keeps running, it is ready before the application and stops after it.
      initContainers:
        - name: sluicegate
          image: registry.example.com/sluicegate:0.2.0
          restartPolicy: Always
          args:
            - serve
            - --rules=/etc/sluicegate/rules.yaml
            - --http=127.0.0.1:7400
            - --resp=127.0.0.1:7401
            - --status=0.0.0.0:7402
            - --fleet-size=3
          env:
            - name: SLUICEGATE_STORE
              valueFrom:
                secretKeyRef: { name: sluicegate, key: store }
          ports:
            - { name: status, containerPort: 7402 }
          startupProbe:
            httpGet: { path: /readyz, port: status }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: status }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # Not a subPath, which would never see a change to the ConfigMap.
            - { name: rules, mountPath: /etc/sluicegate, readOnly: true }
            - { name: data, mountPath: /data }
      containers:
        - name: orders
          image: registry.example.com/orders:1.0.0
      volumes:
        - name: rules
          configMap: { name: sluicegate-rules }
        - name: data
          emptyDir: {}
