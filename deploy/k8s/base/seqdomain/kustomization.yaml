apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../pod]
nameSuffix: -seqdomain
labels:
  - pairs: {app.kubernetes.io/component: seqdomain}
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
                args: [seqdomain]
                resources:
                  requests: {cpu: "2", memory: 3Gi}
                  limits: {cpu: "2", memory: 8Gi}
                env:
                  - {name: FOLDCUT_FEATURES, value: "dns:///foldcut-features:50051"}
