# docker compose -f deploy/docker/compose.yaml up --build --detach
name: par

services:
  par:
    image: par
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
      target: supervisor
    # Tokens cross these ports in the clear. Set up TLS before publishing them beyond this machine.
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:18000:18000
    # Each is passed on only if it is set where compose runs.
    environment:
      - PAR_ADMIN_TOKEN
      - PAR_BUNDLED
      - PAR_ISOLATION
      - PAR_PACKAGES
      - PAR_SECRETS_KEY
      - MODEL_ENDPOINTS
      - MODEL_NAME
      - MODEL_API_KEYS
      - MODEL_PRICES
      - MODEL_ALLOWED
      - OPENAI_API_KEY
      - ANTHROPIC_API_KEY
    volumes:
      - data:/var/lib/par
    read_only: true
    tmpfs:
      - /tmp
    shm_size: 256m
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 45s  # More than --drain-timeout and the time that workers get to exit.

volumes:
  data:
