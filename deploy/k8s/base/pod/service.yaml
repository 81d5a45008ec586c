# Headless: a dns:/// target then gives the client every ready pod, and it balances calls over them.
apiVersion: v1
kind: Service
metadata:
  name: foldcut
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 50051, targetPort: api, appProtocol: grpc}
