# From the repository's folder:
#   docker build -f docker/Dockerfile --target cpu -t cosal-dask:cpu .
#   docker build -f docker/Dockerfile --target cuda -t cosal-dask:cuda .
FROM python:3.12-slim AS base
RUN useradd --create-home --uid 1000 cosal
COPY pyproject.toml README.md /src/
COPY cosal_dask /src/cosal_dask
ENV NUMBA_CACHE_DIR=/home/cosal/.cache/numba
WORKDIR /home/cosal
CMD ["cosal", "--help"]

# CUDA comes as wheels. The NVIDIA container toolkit brings the driver.
FROM base AS cuda
ARG EXTRAS=s3
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install --no-cache-dir "/src[cuda13,semantic,${EXTRAS}]"
USER 1000
# Fetches and prepares the model, and compiles the CPU's kernels, so that no worker has to.
RUN cosal doctor --prepare

FROM base AS cpu
ARG EXTRAS=s3
RUN pip install --no-cache-dir "/src[${EXTRAS}]"
USER 1000
RUN cosal doctor --prepare
