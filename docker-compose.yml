# `docker compose up` builds the image and trains. .env.example lists the settings; see docs/deploy.md.
x-service: &service
  image: pixelfleet
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  networks: [fleet]
  volumes: [state:/state]

x-after-redis: &after-redis
  redis:
    condition: service_healthy

x-probing: &probing
  interval: 5s
  timeout: 5s
  start_period: 2m

services:
  redis:
    <<: *service
    command: redis
    restart: on-failure
    healthcheck:
      <<: *probing
      test: [CMD, deploy/compose.sh, redis-answers]
      interval: 2s

  learner:
    <<: *service
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        BASE: ${BASE_IMAGE:-python:3.14-slim}
    command: learner
    depends_on: *after-redis
    # Only long enough to become the owner of ./runs, whose user id no file here can know.
    user: root
    cap_add: [DAC_READ_SEARCH, KILL, SETGID, SETUID]
    environment:
      TASK: ${TASK:-cartpole_swingup}
      PRESET: ${PRESET:-compact}
      SEED: ${SEED:-1}
      FRAMES:
      ARGS:
      RUN:
      WANDB_API_KEY:
      WANDB_BASE_URL:
      WANDB_ENTITY:
      WANDB_PROJECT:
    networks:
      fleet:
        aliases: [ray-head]
      outside:
    volumes: [state:/state, ./runs:/runs]
    shm_size: 512m
    stop_grace_period: 1m
    healthcheck:
      <<: *probing
      test: [CMD, deploy/compose.sh, head-answers]

  worker:
    <<: *service
    command: worker
    depends_on: *after-redis
    restart: on-failure
    shm_size: 512m
    healthcheck:
      <<: *probing
      test: [CMD, pidof, raylet]

networks:
  fleet:
    internal: true
  # For W&B.
  outside:

volumes:
  state:
