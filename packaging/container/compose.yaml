# A broker and an agent that share one socket and nothing else. docs/service.md has the first steps.

services:
  broker:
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
    secrets: [machine-key]
    volumes:
      - ./config:/etc/enigmagent:ro
      - state:/var/lib/enigmagent
      - audit:/var/log/enigmagent
      # The operator's socket is in `run`. The agents' socket is alone in `socket`.
      - run:/run/enigmagent
      - socket:/run/enigmagent/agents

  # Put your own agent's image and command here. This one lists its operations.
  agent:
    image: enigmagent
    command: [call]
    depends_on: [broker]
    restart: on-failure:5
    user: "1000:1000"
    group_add: ["3737"]
    network_mode: none
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment: [ENIGMAGENT_API_TOKEN]
    volumes:
      - type: volume
        source: socket
        target: /run/enigmagent
        read_only: true
        volume: { nocopy: true }

secrets:
  machine-key:
    file: ./machine.key

volumes:
  state:
  audit:
  run:
  socket:
