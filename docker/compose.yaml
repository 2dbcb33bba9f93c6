# A standalone cluster of two workers, which share the folder that DATA names as /data.
#   export DATA=$PWD COMPOSE_FILE=docker/compose.yaml
#   docker compose up --build --detach
#   docker compose run --rm submit jobs/doctor.py
#   docker compose run --rm submit jobs/train.py --input /data/table.parquet --label y --model /data/model
# The cluster has no authentication, so it publishes no port.
name: sparkml-gpu

x-node: &node
  image: sparkml-gpu
  pull_policy: never
  init: true
  working_dir: /opt/sparkml-gpu
  volumes:
    - ${DATA:?set DATA to the folder with your tables}:/data

services:
  master:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
    entrypoint: [spark-class, org.apache.spark.deploy.master.Master]
    command: [--host, master, --port, "7077"]

  worker:
    <<: *node
    entrypoint: [spark-class, org.apache.spark.deploy.worker.Worker]
    command: [--cores, "2", --memory, 2g, --work-dir, /tmp/spark-work, "spark://master:7077"]
    depends_on: [master]
    deploy:
      replicas: 2

  submit:
    <<: *node
    entrypoint: [spark-submit, --master, "spark://master:7077", --executor-memory, 2g]
    depends_on: [worker]
    profiles: [jobs]
