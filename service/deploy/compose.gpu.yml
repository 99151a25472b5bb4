# docker compose -f docker-compose.yml -f service/deploy/compose.gpu.yml up
services:
  instantforget:
    build:
      args: {DEVICE: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
