"""The Kubernetes operator. It uses only the HTTP API, and neither NATS nor MongoDB."""
