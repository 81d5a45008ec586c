apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../pod]
nameSuffix: -features
labels:
  - pairs: {app.kubernetes.io/component: features}
    includeSelectors: true
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: foldcut
      spec:
        template:
          spec:
            containers:
              - name: foldcut
                args: [features]
                resources:
                  requests: {cpu: "2", memory: 3Gi}
                  limits: {cpu: "2", memory: 6Gi}
                image: foldcut:features
