# From the repository's root:
#   docker build -f deploy/docker/Dockerfile -t par .
#   docker build -f deploy/docker/Dockerfile -t par-operator --target operator .
# BASE needs glibc, sh, useradd, and python3 (3.11 or later) with its venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS installer
WORKDIR /source
COPY pins.txt ./
RUN python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --quiet --no-cache-dir --constraint pins.txt uv \
    && python3 -m venv --without-pip /opt/par
# Workers can't write bytecode, and start two to three times slower without it.
ENV PATH=/opt/uv/bin:$PATH VIRTUAL_ENV=/opt/par UV_CONSTRAINT=/source/pins.txt \
    UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1

# A stage of its own, so that a change to an agent's code doesn't reinstall its dependencies.
FROM installer AS agent-requirements
COPY agents agents
RUN awk 1 agents/*/requirements.txt > /agents.txt

FROM installer AS supervisor-build
COPY pyproject.toml ./
COPY --from=agent-requirements /agents.txt ./
RUN uv pip install --quiet -r pyproject.toml --extra s3 --extra otel -r agents.txt
COPY . .
RUN uv pip install --quiet --no-deps .

FROM installer AS operator-build
COPY pyproject.toml ./
RUN uv pip install --quiet -r pyproject.toml --extra operator
COPY . .
RUN uv pip install --quiet --no-deps .

FROM ${BASE} AS runtime
RUN groupadd --gid 10001 par \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/par --no-create-home \
        --shell /usr/sbin/nologin par \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/par
ENV PATH=/opt/par/bin:$PATH PYTHONUNBUFFERED=1
# Numeric, so that Kubernetes can check runAsNonRoot.
USER 10001:10001

FROM runtime AS operator
COPY --from=operator-build /opt/par /opt/par
ENTRYPOINT ["python", "-m", "par_operator"]
CMD []

# Last, and so the default target.
FROM runtime AS supervisor
# Debian packages that agents need for their `setup` or `command`, such as "nodejs npm git".
ARG PACKAGES=""
USER root
RUN [ -z "$PACKAGES" ] || { apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $PACKAGES \
    && rm -rf /var/lib/apt/lists/*; }
USER 10001:10001
COPY --from=supervisor-build /opt/par /opt/par
COPY deploy/docker/healthcheck.py /opt/par/healthcheck.py
ENV PAR_HOST=0.0.0.0 PAR_DATA_DIR=/var/lib/par PAR_NO_CODE_SNAPSHOT=1
VOLUME /var/lib/par
EXPOSE 8000 18000
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python", "-I", "-S", "/opt/par/healthcheck.py"]
ENTRYPOINT ["par-supervisor"]
CMD ["serve"]
