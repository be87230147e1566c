# Training and evaluation on NVIDIA GPUs. From the project's root:
#   docker build -f docker/train.Dockerfile -t numerologic-train .
#   docker run --gpus all --ipc host -v "$PWD:/data" -e HF_TOKEN --stop-timeout 300 \
#       numerologic-train numerologic train dataset --arm numerologic --model NAME --out run
# torch's Linux wheels bring the CUDA runtime, cuDNN and NCCL; the host supplies the driver.
FROM python:3.11-slim-bookworm

# Triton compiles a launcher for each of Liger's kernels at run time.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/numerologic
COPY requirements.lock pyproject.toml README.md LICENSE ./
COPY numerologic numerologic
COPY pipeline pipeline
COPY pretrain pretrain
COPY evaluation evaluation
COPY numerologic_core numerologic_core
RUN pip install --no-cache-dir --constraint requirements.lock ".[gpu,gcp,s3,tensorboard,wandb]" \
    && python -P -c "import torch; assert torch.version.cuda, 'this torch has no CUDA'"

WORKDIR /data
ENV HF_HOME=/data/.cache/huggingface \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONSAFEPATH=1
# No shell in between, so that the SIGTERM of `docker stop` reaches the trainer.
CMD ["numerologic", "--help"]
