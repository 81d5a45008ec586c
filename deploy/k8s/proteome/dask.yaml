apiVersion: apps/v1
kind: Deployment
metadata:
  name: foldcut-scheduler
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scheduler}
    spec:
      containers:
        - name: foldcut
          command: [dask, scheduler, --port=8786, --no-dashboard]
          readinessProbe:
            tcpSocket: {port: 8786}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: foldcut-scheduler
spec:
  selector: {app.kubernetes.io/name: foldcut-proteome, app.kubernetes.io/component: scheduler}
  ports:
    - {name: dask, port: 8786}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: foldcut-workers
spec:
  replicas: 8
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: foldcut
          # foldcut applies --memory-limit to the Dask worker and its child processes together.
          command: [dask, worker, "tcp://foldcut-scheduler:8786", --nthreads=1, --memory-limit=2.8GiB, --no-dashboard]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
---
# A Dask scheduler runs any code that it is sent, so only this run's own pods may reach it and its workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: foldcut-proteome
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: foldcut-proteome}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: foldcut-proteome}
