# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  redis:
    image: pixelfleet-cuda
  worker:
    image: pixelfleet-cuda
  learner:
    image: pixelfleet-cuda
    build:
      args:
        TORCH_BUILD: ${TORCH_BUILD:-default}
    environment:
      PRESET: ${PRESET:-drq}
      DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
