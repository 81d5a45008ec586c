# From the repository's root: docker build -f deploy/Dockerfile --target TARGET -t foldcut:TARGET .
# The targets are cpu, features (cpu with the search programs) and cuda.
FROM python:3.14-slim-bookworm AS source
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
COPY services /source/services
COPY training /source/training
COPY deploy/install /usr/local/bin/install-foldcut

FROM source AS build-cpu
RUN install-foldcut cpu /source /opt/foldcut

# CUDA and cuDNN come as wheels, and the node supplies the driver.
FROM source AS build-cuda
RUN install-foldcut cuda /source /opt/foldcut

FROM python:3.14-slim-bookworm AS runtime
RUN useradd --uid 10001 --no-create-home foldcut
ENV PATH=/opt/foldcut/venv/bin:$PATH FOLDCUT_CACHE=/opt/foldcut/cache HF_HUB_OFFLINE=1
# A container's loopback is its own, and `docker run -p` cannot reach it.
ENV FOLDCUT_DEFAULT_HOST=0.0.0.0
EXPOSE 50051 8080
USER 10001
ENTRYPOINT ["foldcut-serve"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility FOLDCUT_DEVICE=cuda
# GKE mounts the node's driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build-cuda /opt/foldcut /opt/foldcut

FROM runtime AS cpu
COPY --from=build-cpu /opt/foldcut /opt/foldcut

FROM cpu AS features
USER 0
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ncbi-blast+ hhsuite \
    && rm -r /var/lib/apt/lists/* \
    && chown 10001 /opt/foldcut/cache/searches
USER 10001
