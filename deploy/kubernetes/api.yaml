apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphlathe-api
spec:
  replicas: 2
  selector:
    matchLabels: {app: graphlathe-api}
  template:
    metadata:
      labels: {app: graphlathe-api}
    spec:
      enableServiceLinks: false # their variables would begin with GRAPHLATHE_
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: api
          image: graphlathe
          envFrom:
            - configMapRef: {name: graphlathe}
            - secretRef: {name: graphlathe}
          volumeMounts:
            - {name: data, mountPath: /var/lib/graphlathe}
            - {name: tmp, mountPath: /tmp}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: graphlathe
spec:
  selector: {app: graphlathe-api}
  ports:
    - {name: http, port: 8000, targetPort: http}
