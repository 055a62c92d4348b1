# Set the image and the bucket, create the Secret `graphlathe` (docs/deployment.md), then `kubectl apply -k` this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [api.yaml, worker.yaml, redis.yaml]
images:
  - name: graphlathe
    newName: graphlathe
    newTag: latest
configMapGenerator:
  - name: graphlathe
    literals:
      - GRAPHLATHE_REDIS_URL=redis://graphlathe-redis:6379
      - GRAPHLATHE_STORAGE_URL=s3://your-bucket/graphlathe
