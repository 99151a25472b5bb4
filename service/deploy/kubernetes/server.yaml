apiVersion: apps/v1
kind: Deployment
metadata:
  name: instantforget
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: instantforget}
  strategy:
    # One pod may go first, or a cluster with no spare GPU could never place its successor.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: instantforget}
    spec:
      # Otherwise the Service below would set INSTANTFORGET_PORT to tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40 # preStop, then the drain
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: instantforget}
      containers:
        - name: server
          image: instantforget
          args: [serve, /bundles/model, --keys, /etc/instantforget/keys.json, --drain-timeout, "25"]
          env:
            - name: INSTANTFORGET_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: instantforget, key: admin-token}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: instantforget, key: redis-password}
            - name: INSTANTFORGET_STATE
              value: redis://:$(REDIS_PASSWORD)@instantforget-redis:6379
            # With no limit there is no quota to go by, and threads would be sized to the node.
            - name: INSTANTFORGET_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: http, containerPort: 8000}
          # The port opens only once every model is compiled and warm.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests keep coming for a moment, until every node knows that the pod is leaving.
            preStop:
              sleep: {seconds: 10}
          # No CPU limit: throttling stalls whole batches.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bundles, mountPath: /bundles, readOnly: true}
            - {name: keys, mountPath: /etc/instantforget, readOnly: true}
            - {name: home, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: bundles
          persistentVolumeClaim: {claimName: instantforget-bundles, readOnly: true}
        - name: keys
          secret: {secretName: instantforget-keys}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: instantforget
spec:
  selector: {app.kubernetes.io/name: instantforget}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# One address for each pod, so that Prometheus scrapes them all.
apiVersion: v1
kind: Service
metadata:
  name: instantforget-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: instantforget}
  ports:
    - {name: http, port: 8000, targetPort: http}
