# docker build -t instantforget .
# docker build -t instantforget:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS base
ENV PATH=/opt/venv/bin:$PATH

FROM base AS venv
RUN python -m venv /opt/venv

FROM venv AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "${TORCH_INDEX}" "torch>=2.11" "torchvision>=0.26"

# These wheels carry the CUDA libraries, so the host needs only the driver.
FROM venv AS cuda
RUN pip install --no-cache-dir "torch>=2.11" "torchvision>=0.26"

FROM ${DEVICE} AS build
ARG EXTRAS=redis,transformers
WORKDIR /opt/source
COPY . .
RUN pip install --no-cache-dir "/opt/source[${EXTRAS}]"

FROM base
RUN useradd --uid 10001 --create-home --home-dir /data instantforget
COPY --from=build /opt/venv /opt/venv
USER 10001
WORKDIR /data
# On this address the server starts only with --keys or --allow-anonymous.
ENV INSTANTFORGET_HOST=0.0.0.0 INSTANTFORGET_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['INSTANTFORGET_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["instantforget"]
CMD ["serve", "/bundles/model"]
