apiVersion: v2
name: sidelane
description: A tool gateway that keeps per-request values away from the model.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
