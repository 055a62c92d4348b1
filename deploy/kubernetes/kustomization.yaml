# Set the image and the bucket, create the Secret `graphlathe` (docs/deployment.md), then `kubectl apply -k` this.
# For `target` to run models in other runtimes, build the image with them: --build-arg EXTRAS=openvino,opencv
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
      # A pod that outgrows its emptyDir is evicted, and sees no full disk. Raise these together with the volumes.
      - GRAPHLATHE_MAX_UPLOAD_SIZE=8GiB
      - GRAPHLATHE_MAX_UNPACKED_SIZE=8GiB
      # Whose X-Forwarded-Proto counts. Narrow it to the addresses of your ingress.
      - FORWARDED_ALLOW_IPS=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
