# One run over a proteome: a Job, a Dask scheduler and its workers, on a ReadWriteMany claim named foldcut-data.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [dask.yaml, job.yaml]
labels:
  - pairs: {app.kubernetes.io/name: foldcut-proteome}
    includeTemplates: true
patches:
  - target: {kind: Deployment|Job}
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
      spec:
        template:
          spec:
            automountServiceAccountToken: false
            enableServiceLinks: false
            securityContext:
              runAsNonRoot: true
              runAsUser: 10001
              fsGroup: 10001
              fsGroupChangePolicy: OnRootMismatch
              seccompProfile: {type: RuntimeDefault}
            containers:
              - name: foldcut
                image: foldcut:cpu
                securityContext:
                  allowPrivilegeEscalation: false
                  readOnlyRootFilesystem: true
                  capabilities: {drop: [ALL]}
                volumeMounts:
                  - {name: data, mountPath: /data}
                  - {name: tmp, mountPath: /tmp}
            volumes:
              - name: data
                persistentVolumeClaim: {claimName: foldcut-data}
              - name: tmp
                emptyDir: {}
