version: "3"

tasks:
  up:
    desc: Start the local stack (task up -- --demo)
    cmd: ./run sidelane up {{.CLI_ARGS}}
  test:
    desc: Run the tests
    cmd: ./run pytest -n 3 {{.CLI_ARGS}}
  unit:
    desc: Run the unit tests, which need no NATS or MongoDB
    cmd: ./run pytest -n 2 tests/unit {{.CLI_ARGS}}
  format:
    desc: Format the code and apply ruff's fixes
    cmds:
      - ./run ruff format .
      - ./run ruff check --fix .
  console:
    desc: Check the console with prettier, oxlint and tsc (needs Node.js 26)
    cmds:
      - npm ci --no-audit --no-fund
      - npm run check
  contracts:
    desc: Write proto/ and docs/reference/settings.md from the code
    cmd: ./run sidelane contracts
  bench:
    desc: Run the benchmarks against the peers (task bench -- rest)
    cmd: ./run python -m tests.benchmarks {{.CLI_ARGS}}
  goals:
    desc: Measure the speed goals, and rewrite their table and chart in the docs
    cmd: ./run python -m tests.benchmarks --goals
  faults:
    desc: Kill and pause parts of a replicated stack under load, and check the invariants
    cmd: ./run python -m tests.faults {{.CLI_ARGS}}
  interop:
    desc: Run the slow tests against third-party software
    cmd: ./run pytest tests/interop {{.CLI_ARGS}}
  ci:
    desc: Everything that CI checks
    cmd: .ci/run
