# kubectl apply -k service/deploy/kubernetes, once the secrets and the bundle are there: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: instantforget
resources: [server.yaml, scaling.yaml, redis.yaml]
images:
  - name: instantforget
    newName: registry.example.com/instantforget # where you pushed the image
    newTag: 0.1.0
