apiVersion: v2
name: weir
description: An exact, fast rate-limit decision service for Envoy and microservices
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
