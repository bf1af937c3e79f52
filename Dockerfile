# The gateway. docs/deployment.md says how to run it.
FROM python:3.11-slim AS build
ARG EXTRAS=postgres,otel
WORKDIR /src
COPY pyproject.toml README.md constraints.txt ./
COPY supervisor supervisor
RUN python -m venv /opt/loop-supervisor \
    && /opt/loop-supervisor/bin/pip install --no-cache-dir -c constraints.txt ".[${EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/loop-supervisor supervisor \
    && install -d -o supervisor -g supervisor -m 700 /var/lib/loop-supervisor
COPY --from=build /opt/loop-supervisor /opt/loop-supervisor
ENV PATH=/opt/loop-supervisor/bin:$PATH
WORKDIR /etc/loop-supervisor
USER 10001:10001
VOLUME /var/lib/loop-supervisor
EXPOSE 8787
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8787); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["supervisor"]
CMD ["serve", "/etc/loop-supervisor/team.toml", "--host", "0.0.0.0", "--port", "8787"]
