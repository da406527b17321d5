apiVersion: v2
name: hocket
description: A traffic-engineering controller for training fabrics, with its Kubernetes bridge
type: application
version: 0.2.0
appVersion: 0.2.0
