apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: instantforget-redis
spec:
  serviceName: instantforget-redis
  selector:
    matchLabels: {app.kubernetes.io/name: instantforget-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: instantforget-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-bookworm
          # Each change is on disk before it is acknowledged.
          args: [redis-server, --appendonly, "yes", --appendfsync, always, --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: instantforget, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: instantforget-redis
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: instantforget-redis}
  ports:
    - {name: redis, port: 6379}
---
# Whoever can write to Redis can switch a stream off.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: instantforget-redis
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: instantforget-redis}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: instantforget}
      ports:
        - port: redis
