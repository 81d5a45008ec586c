apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../pod]
nameSuffix: -structdomain
labels:
  - pairs: {app.kubernetes.io/component: structdomain}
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
                args: [structdomain]
                resources:
                  requests: {cpu: "2", memory: 1Gi}
                  limits: {cpu: "2", memory: 4Gi}
