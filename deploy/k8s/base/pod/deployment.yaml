apiVersion: apps/v1
kind: Deployment
metadata:
  name: foldcut
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be FOLDCUT_* variables
      terminationGracePeriodSeconds: 40 # the drain delay, the grace of 25 s, and some to spare
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: foldcut
          image: foldcut:cpu
          env:
            - {name: FOLDCUT_LISTEN, value: "0.0.0.0:50051"}
            - {name: FOLDCUT_HEALTH, value: "0.0.0.0:50052"}
            - {name: FOLDCUT_METRICS, value: "0.0.0.0:9090"}
            - {name: FOLDCUT_DEVICE, value: cpu}
            - {name: FOLDCUT_MAX_CONNECTION_AGE, value: "60"} # clients then resolve the name again, and discover new pods
            - {name: FOLDCUT_DRAIN_DELAY, value: "5"}
          ports:
            - {name: api, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            grpc: {port: 50052, service: readiness}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            grpc: {port: 50052, service: readiness}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
