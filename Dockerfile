FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY requirements-cluster.txt ./
RUN python3 -m venv /opt/graphlathe && /opt/graphlathe/bin/pip install --quiet --no-cache-dir -r requirements-cluster.txt
COPY pyproject.toml README.md ./
COPY core core
COPY service service
RUN /opt/graphlathe/bin/pip install --quiet --no-cache-dir --no-deps . && /opt/graphlathe/bin/pip check

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --no-create-home graphlathe && install -d -o graphlathe /var/lib/graphlathe
COPY --from=build /opt/graphlathe /opt/graphlathe
# `docker stop` kills after 10 seconds, so the drain time is shorter here than elsewhere.
ENV PATH=/opt/graphlathe/bin:$PATH GRAPHLATHE_DATA_DIR=/var/lib/graphlathe GRAPHLATHE_DRAIN_TIME=9
USER 10001
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["graphlathe"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
