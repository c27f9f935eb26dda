# From the project's root: docker build -f cluster/Dockerfile -t REGISTRY/fsldist .
# Torch's wheels bring CUDA with them. torch.compile and Triton need a compiler, and KubeRay's probes need wget.
FROM python:3.14-slim
RUN apt-get update && apt-get install --yes --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md /source/
COPY fsldist /source/fsldist
COPY datasets /source/datasets
COPY tune /source/tune
RUN pip install --no-cache-dir "/source[figures,heic,onnx,timm,tune]" "ray==2.61.0" && useradd --create-home --uid 1000 fsldist
USER 1000
WORKDIR /home/fsldist
# GKE mounts the driver's libraries and programs here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
