FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY config config
COPY nodemend nodemend
COPY tasks tasks
COPY workers workers
RUN python -m venv /opt/nodemend && /opt/nodemend/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
RUN groupadd --gid 10001 nodemend && useradd --uid 10001 --gid 10001 --no-create-home nodemend
COPY --from=build /opt/nodemend /opt/nodemend
# HOME is one that any user can write: compose.yaml runs the image as the owner of the kubeconfig.
ENV PATH=/opt/nodemend/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["nodemend"]
CMD ["--help"]
