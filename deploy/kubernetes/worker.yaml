apiVersion: apps/v1
kind: Deployment
metadata:
  name: graphlathe-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: graphlathe-worker}
  template:
    metadata:
      labels: {app: graphlathe-worker}
    spec:
      enableServiceLinks: false # their variables would begin with GRAPHLATHE_
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 300
      shareProcessNamespace: true # so that the processes of a cancelled job are reaped
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      volumes:
        - {name: data, emptyDir: {sizeLimit: 48Gi}} # the largest upload, and five times what it unpacks to
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
      containers:
        - name: worker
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
          args: [worker]
          resources:
            requests: {cpu: "1", memory: 9Gi, ephemeral-storage: 16Gi}
            limits:
              memory: 9Gi # above GRAPHLATHE_JOB_MEMORY_LIMIT, so that Graphlathe can say why a job ended
              ephemeral-storage: 50Gi
