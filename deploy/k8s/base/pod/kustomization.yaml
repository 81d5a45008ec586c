# What every service has. Each one takes a copy, and adds its name, arguments and resources.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml, network-policy.yaml]
labels:
  - pairs: {app.kubernetes.io/name: foldcut}
    includeSelectors: true
