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
        - {name: data, emptyDir: {sizeLimit: 32Gi}} # four of the largest uploads at once
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
      containers:
        - name: api
          image: graphlathe
          env:
            - {name: GRAPHLATHE_DRAIN_TIME, value: "280"} # with any preStop pause, within the grace period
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
            requests: {cpu: 500m, memory: 256Mi, ephemeral-storage: 8Gi} # uploads wait here on their way to the storage
            limits: {memory: 1Gi, ephemeral-storage: 34Gi}
          lifecycle:
            preStop: # requests still arrive until the pod has left every load balancer
              exec: {command: [sleep, "10"]}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe: # /readyz also asks Redis, whose outage would take every pod out of service at once
            httpGet: {path: /healthz, port: http}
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
