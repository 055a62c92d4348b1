FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY requirements-cluster.txt ./
RUN python3 -m venv /opt/graphlathe && /opt/graphlathe/bin/pip install --quiet --no-cache-dir -r requirements-cluster.txt
COPY pyproject.toml README.md ./
COPY core core
COPY service service
# The runtimes that `target` may run models in, as in --build-arg EXTRAS=openvino,opencv. See docs/runtimes/README.md.
ARG EXTRAS=""
RUN /opt/graphlathe/bin/pip install --quiet --no-cache-dir -c requirements-cluster.txt ".[cluster${EXTRAS:+,$EXTRAS}]" && /opt/graphlathe/bin/pip check

FROM python:3.11-slim-bookworm
# A version of onnxruntime-web, for target=web. It brings node with it.
ARG ONNXRUNTIME_WEB=""
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends tini ${ONNXRUNTIME_WEB:+nodejs npm} \
    && if [ -n "$ONNXRUNTIME_WEB" ]; then npm install --prefix /opt/web --ignore-scripts "onnxruntime-web@$ONNXRUNTIME_WEB"; fi \
    && rm -rf /var/lib/apt/lists/* /root/.npm
RUN useradd --uid 10001 --no-create-home graphlathe && install -d -o graphlathe /var/lib/graphlathe
COPY --from=build /opt/graphlathe /opt/graphlathe
# `docker stop` kills after 10 seconds, so the drain time is shorter here than elsewhere.
ENV PATH=/opt/graphlathe/bin:$PATH GRAPHLATHE_DATA_DIR=/var/lib/graphlathe GRAPHLATHE_DRAIN_TIME=9
ARG EXTRAS=""
ENV GRAPHLATHE_IMAGE_EXTRAS=$EXTRAS NODE_PATH=/opt/web/node_modules
USER 10001
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
# A cancelled job leaves its runtimes' processes to the init process. With -s, tini reaps them even if it is not the first.
ENTRYPOINT ["tini", "-s", "--", "graphlathe"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
