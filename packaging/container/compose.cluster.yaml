# Two brokers that share their agents, budgets and approvals. docs/cluster.md has the first steps.
# They reach PostgreSQL by its socket. Between machines, use a host name, which takes TLS.

x-broker: &broker
  image: enigmagent
  build:
    context: ../..
    dockerfile: packaging/container/Containerfile
  restart: unless-stopped
  stop_grace_period: 90s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    ENIGMAGENT_KEY_FILE: /run/secrets/machine-key
  depends_on:
    database: { condition: service_healthy }

services:
  database:
    image: postgres:17
    restart: unless-stopped
    network_mode: none
    environment:
      POSTGRES_USER: enigmagent
      POSTGRES_PASSWORD_FILE: /run/secrets/database-password
      POSTGRES_INITDB_ARGS: --auth=scram-sha-256
    secrets: [database-password]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 30
    volumes:
      - database:/var/lib/postgresql/data
      - database-socket:/var/run/postgresql

  # Give an agent one of the volumes `socket-1` and `socket-2`, as compose.yaml does.
  broker-1:
    <<: *broker
    hostname: broker-1
    secrets: [{ source: machine-key-1, target: machine-key }]
    volumes:
      - ./config:/etc/enigmagent:ro
      - database-socket:/run/postgresql:ro
      - state-1:/var/lib/enigmagent
      - audit-1:/var/log/enigmagent
      - run-1:/run/enigmagent
      - socket-1:/run/enigmagent/agents

  broker-2:
    <<: *broker
    hostname: broker-2
    secrets: [{ source: machine-key-2, target: machine-key }]
    volumes:
      - ./config:/etc/enigmagent:ro
      - database-socket:/run/postgresql:ro
      - state-2:/var/lib/enigmagent
      - audit-2:/var/log/enigmagent
      - run-2:/run/enigmagent
      - socket-2:/run/enigmagent/agents

secrets:
  database-password: { file: ./database.password }
  machine-key-1: { file: ./machine-1.key }
  machine-key-2: { file: ./machine-2.key }

volumes:
  database:
  database-socket:
  state-1:
  state-2:
  audit-1:
  audit-2:
  run-1:
  run-2:
  socket-1:
  socket-2:
