apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphlathe-redis
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: graphlathe-redis}
  template:
    metadata:
      labels: {app: graphlathe-redis}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: redis:7-alpine
          args: [redis-server, --save, ""] # the queue is rebuilt from the storage
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          readinessProbe:
            tcpSocket: {port: redis}
---
apiVersion: v1
kind: Service
metadata:
  name: graphlathe-redis
spec:
  selector: {app: graphlathe-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
# Whoever can write to Redis can run code on the workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: graphlathe-redis
spec:
  podSelector:
    matchLabels: {app: graphlathe-redis}
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app, operator: In, values: [graphlathe-api, graphlathe-worker]}
      ports:
        - port: redis
