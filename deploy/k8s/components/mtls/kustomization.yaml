# Mutual TLS, from a Secret named foldcut-tls with tls.crt, tls.key and ca.crt, as cert-manager writes one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/name=foldcut}
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            containers:
              - name: foldcut
                env:
                  - {name: FOLDCUT_TLS_CERT, value: /tls/tls.crt}
                  - {name: FOLDCUT_TLS_KEY, value: /tls/tls.key}
                  - {name: FOLDCUT_UPSTREAM_CA, value: /tls/ca.crt}
                volumeMounts:
                  - {name: tls, mountPath: /tls, readOnly: true}
            volumes:
              - name: tls
                secret: {secretName: foldcut-tls, defaultMode: 0440}
  # The page is served over HTTPS, but browsers have no certificate to show.
  - target: {kind: Deployment, labelSelector: "app.kubernetes.io/name=foldcut,app.kubernetes.io/component!=web"}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: FOLDCUT_TLS_CLIENT_CA, value: /tls/ca.crt}
