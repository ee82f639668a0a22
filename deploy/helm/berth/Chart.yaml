apiVersion: v2
name: berth
description: MicroVM sandboxes for AI agents, with warm pools and sandboxes that move between nodes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
annotations:
  licenses: Apache-2.0
