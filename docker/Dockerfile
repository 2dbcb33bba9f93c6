# A CPU image with an embedded Spark. It has not been built yet. From the repository's root:
#   docker build -f docker/Dockerfile -t sparkml-gpu .
#   docker run -v "$PWD:/data" sparkml-gpu train --input /data/table.parquet --label y --model /data/model
FROM python:3.12-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY sparkml_gpu /src/sparkml_gpu
RUN pip install --no-cache-dir /src

ENTRYPOINT ["sparkml-gpu"]
