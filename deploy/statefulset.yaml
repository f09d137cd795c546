# Runs three nodes, behind an ingress that terminates TLS.
# First push the image, put its name in `image` below, and create the secret:
#   kubectl create secret generic nightdesk \
#     --from-literal=NIGHTDESK_CLUSTER_SECRET=… --from-literal=NIGHTDESK_ADMIN_TOKEN=… \
#     --from-literal=NIGHTDESK_SECRETS_KEY=…
apiVersion: v1
kind: Service
metadata: { name: nightdesk }
spec:
  selector: { app: nightdesk }
  ports: [{ name: http, port: 7410 }]
---
apiVersion: v1
kind: Service
metadata: { name: nightdesk-peers }
spec:
  clusterIP: None
  # Nodes become ready only after they have found each other, so DNS must list them before they are ready.
  publishNotReadyAddresses: true
  selector: { app: nightdesk }
  ports: [{ name: peers, port: 7411 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: nightdesk }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: nightdesk } }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: nightdesk }
spec:
  serviceName: nightdesk-peers
  replicas: 3
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: nightdesk } }
  template:
    metadata: { labels: { app: nightdesk } }
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext: { runAsNonRoot: true, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: { matchLabels: { app: nightdesk } }
      containers:
        - name: nightdesk
          image: nightdesk
          args:
            - serve
            - --plain-http
            - --peer-listen=0.0.0.0:7411
            - --log-format=json
            # The ingress needs time to learn that a pod is stopping.
            - --stop-delay=10s
            # Replace this with the addresses of your ingress's pods. Any pod in this block can claim a sender's address.
            - --trusted-proxies=10.0.0.0/8
          envFrom: [{ secretRef: { name: nightdesk } }]
          env:
            - { name: NIGHTDESK_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: NIGHTDESK_ADVERTISE, value: "$(NIGHTDESK_NAME).nightdesk-peers:7411" }
            - name: NIGHTDESK_PEERS
              value: nightdesk-0.nightdesk-peers:7411,nightdesk-1.nightdesk-peers:7411,nightdesk-2.nightdesk-peers:7411
          ports: [{ name: http, containerPort: 7410 }, { name: peers, containerPort: 7411 }]
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, failureThreshold: 150 }
          livenessProbe: { httpGet: { path: /healthz, port: http } }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2 }
          resources: { requests: { cpu: 250m, memory: 256Mi } }
          securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 50Gi } } }
