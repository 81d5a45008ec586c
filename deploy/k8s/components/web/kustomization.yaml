# The upload page, as a client of the services. List it before mtls.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [workload]
