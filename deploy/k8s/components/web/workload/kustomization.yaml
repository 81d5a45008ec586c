apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../../base/pod]
nameSuffix: -web
labels:
  - pairs: {app.kubernetes.io/component: web}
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
                args: [web]
                resources:
                  requests: {cpu: "1", memory: 1Gi}
                  limits: {cpu: "1", memory: 4Gi}
                env:
                  - {name: FOLDCUT_LISTEN, value: "0.0.0.0:8080"}
                  - name: FOLDCUT_SERVER
                    value: dns:///foldcut-structdomain:50051 dns:///foldcut-seqdomain:50051
  - target: {kind: Deployment}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/ports/0/containerPort, value: 8080}
  - target: {kind: Service}
    patch: |-
      - {op: remove, path: /spec/clusterIP}
      - {op: replace, path: /spec/ports, value: [{name: web, port: 8080, targetPort: api}]}
