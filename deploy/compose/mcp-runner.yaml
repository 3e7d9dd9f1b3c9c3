# Adds the MCP runner: docker compose -f compose.yaml -f mcp-runner.yaml up
services:
  mcp-runner:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [serve, mcp-runner]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 250s
    # npx and uvx run programs from their caches in /tmp.
    tmpfs: ["/tmp:exec"]
    environment:
      SIDELANE_DRAIN_SECONDS: "120"
      SIDELANE_MCP_CONFIG: /etc/sidelane/mcp.json
      SIDELANE_MCP_RUNNER_HOST: 0.0.0.0
      SIDELANE_MCP_RUNNER_PORT: "8090"
      SIDELANE_MCP_RUNNER_TOKEN: ${SIDELANE_MCP_RUNNER_TOKEN:?}
    volumes: ["${MCP_CONFIG:-./mcp.json}:/etc/sidelane/mcp.json:ro"]
    # NATS and MongoDB are not on this network.
    networks: [mcp-runner]

  mcp-proxy:
    environment:
      SIDELANE_MCP_RUNNER_URL: http://mcp-runner:8090
      SIDELANE_MCP_RUNNER_TOKEN: ${SIDELANE_MCP_RUNNER_TOKEN:?}
    networks: [default, mcp-runner]

networks:
  mcp-runner:
