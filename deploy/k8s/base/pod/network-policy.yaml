# Peers are matched by expressions, since Kustomize would add this pod's own labels to any matchLabels.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: foldcut
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: foldcut}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: api}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {foldcut-client: "true"}
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {foldcut-monitoring: "true"}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 50051}]
      to:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [foldcut]}]
    - ports: [{port: 4317}] # an OpenTelemetry collector
      to:
        - namespaceSelector:
            matchLabels: {foldcut-monitoring: "true"}
