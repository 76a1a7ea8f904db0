FROM python:3.13-slim-trixie AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY config config
COPY nodemend nodemend
COPY tasks tasks
COPY workers workers
RUN python -m venv /opt/nodemend && /opt/nodemend/bin/pip install --no-cache-dir --constraint constraints.txt '.[aws]'

FROM python:3.13-slim-trixie
# Debian has a package for each fence agent, such as fence-agents-apc-snmp.
ARG FENCE_AGENTS=fence-agents-ipmilan
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ipmitool $FENCE_AGENTS \
    && apt-get clean && rm -r /var/lib/apt/lists/*
RUN groupadd --gid 10001 nodemend && useradd --uid 10001 --gid 10001 --no-create-home nodemend
# A Compose volume for the history takes these permissions, so any user in the group can write to it.
RUN install --directory --mode=2770 --group=10001 /var/lib/nodemend
COPY --from=build /opt/nodemend /opt/nodemend
# HOME is one that any user can write: compose.yaml runs the image as the owner of the kubeconfig.
ENV PATH=/opt/nodemend/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["nodemend"]
CMD ["--help"]
