# docker compose -f deploy/compose.yaml up --build --scale worker=4
name: graphlathe

x-graphlathe: &graphlathe
  build:
    context: ..
    args: # the runtimes that `target` may run models in
      EXTRAS: ${EXTRAS:-} # such as openvino,opencv
      ONNXRUNTIME_WEB: ${ONNXRUNTIME_WEB:-} # a version
  restart: unless-stopped
  init: true
  depends_on: [redis]
  environment:
    GRAPHLATHE_REDIS_URL: redis://redis:6379
    GRAPHLATHE_STORAGE_URL: /var/lib/graphlathe/shared
    GRAPHLATHE_DRAIN_TIME: 290 # within stop_grace_period
    GRAPHLATHE_TOKEN: ${GRAPHLATHE_TOKEN:-}
    FORWARDED_ALLOW_IPS: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16 # a proxy on the host arrives from the network's gateway
  volumes:
    - jobs:/var/lib/graphlathe
  stop_grace_period: 5m

services:
  api:
    <<: *graphlathe
    ports:
      - 127.0.0.1:8000:8000

  worker:
    <<: *graphlathe
    command: [worker]
    mem_limit: 9g # above GRAPHLATHE_JOB_MEMORY_LIMIT, so that Graphlathe can say why a job ended
    healthcheck:
      disable: true # the image's check asks the API
    deploy:
      replicas: 2

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    command: [redis-server, --save, ""] # the queue is rebuilt from the storage

volumes:
  jobs:
