# docker compose -f deploy/compose.yaml up --build --scale worker=4
name: graphlathe

x-graphlathe: &graphlathe
  build: ..
  restart: unless-stopped
  init: true
  depends_on: [redis]
  environment:
    GRAPHLATHE_REDIS_URL: redis://redis:6379
    GRAPHLATHE_STORAGE_URL: /var/lib/graphlathe/shared
    GRAPHLATHE_DRAIN_TIME: 290 # within stop_grace_period
    GRAPHLATHE_TOKEN: ${GRAPHLATHE_TOKEN:-}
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
