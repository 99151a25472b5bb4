apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: instantforget
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: instantforget}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # A new pod must compile its models first, so pods are given up slowly.
    scaleDown: {stabilizationWindowSeconds: 600}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: instantforget
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: instantforget}
