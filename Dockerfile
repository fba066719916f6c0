# One image for `placelens serve` and for every pod of the Ray clusters in k8s/. It uses a GPU if given one.
FROM python:3.11-slim

# Triton and torch.compile, which GPU jobs use, need a compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY studies studies
COPY service service
RUN --mount=type=cache,target=/root/.cache/pip pip install --constraint constraints.txt '.[all]'
COPY jobs jobs

# With that file in its home, a Ray head does not probe the clouds' metadata addresses.
RUN useradd --create-home --uid 10001 placelens \
    && echo '{}' > /home/placelens/ray_bootstrap_config.yaml \
    && install --directory --owner placelens /cache /data
USER 10001

# `ray start` sends one report even with statistics off, so that goes nowhere.
ENV PLACELENS_STORE=/data/store \
    PLACELENS_CACHE=/cache \
    HF_HOME=/cache/huggingface \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    PYTHONUNBUFFERED=1

# GKE mounts the GPU's driver here. Other clusters and `docker run --gpus` use NVIDIA's container runtime.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video

EXPOSE 8000
# This address needs PLACELENS_TOKEN.
CMD ["placelens", "serve", "--host", "0.0.0.0"]
