# From the repository's root: docker build -f deploy/Dockerfile -t boltsight .
FROM python:3.12-slim

COPY pyproject.toml README.md deploy/requirements.lock /src/
COPY runtime /src/runtime
COPY training /src/training
COPY export /src/export
RUN python -m venv /opt/boltsight && /opt/boltsight/bin/pip install --no-cache-dir -c /src/requirements.lock '/src'
RUN /opt/boltsight/bin/boltsight compile
RUN mkdir -p /var/cache/boltsight /var/lib/boltsight && chown 10001 /var/cache/boltsight /var/lib/boltsight
COPY deploy/boltsight.yaml /etc/boltsight/

ENV XDG_CACHE_HOME=/var/cache/boltsight STATE_DIRECTORY=/var/lib/boltsight
USER 10001
WORKDIR /var/lib/boltsight
HEALTHCHECK --start-period=5m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9555/healthz', timeout=5)"]
ENTRYPOINT ["/opt/boltsight/bin/boltsight"]
CMD ["serve", "--config", "/etc/boltsight/boltsight.yaml"]
