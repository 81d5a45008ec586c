# Scales seqdomain on its queue. The custom metrics API must offer foldcut_queue_depth for pods.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: HorizontalPodAutoscaler, name: foldcut-seqdomain}
    patch: |-
      - op: replace
        path: /spec/metrics
        value:
          - type: Pods
            pods:
              metric: {name: foldcut_queue_depth}
              target: {type: AverageValue, averageValue: "32"}
