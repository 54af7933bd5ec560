# From the repository's folder:
#   docker build -f docker/Dockerfile --target cpu -t cosal-dask:cpu .
#   docker build -f docker/Dockerfile --target cuda -t cosal-dask:cuda .
FROM python:3.12-slim AS base
RUN useradd --create-home --uid 1000 cosal && pip install --no-cache-dir "uv>=0.9"
COPY pyproject.toml README.md docker/constraints.txt /src/
COPY cosal_dask /src/cosal_dask
ENV UV_CONSTRAINT=/src/constraints.txt UV_SYSTEM_PYTHON=1 UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
ENV NUMBA_CACHE_DIR=/home/cosal/.cache/numba
WORKDIR /home/cosal
CMD ["cosal", "--help"]

# CUDA comes as wheels. The NVIDIA container toolkit brings the driver.
FROM base AS cuda
ARG EXTRAS=s3
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN uv pip install "/src[cuda13,semantic,${EXTRAS}]"
USER 1000
# Fetches and prepares the model, and compiles the CPU's kernels, so that no worker has to.
# A build has no GPU: docs/gpu.md says how to add the GPU's kernels.
RUN cosal doctor --prepare

FROM base AS cpu
ARG EXTRAS=s3
RUN uv pip install --torch-backend cpu "/src[${EXTRAS}]"
USER 1000
RUN cosal doctor --prepare
