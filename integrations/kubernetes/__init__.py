"""Kubernetes: the bridge that follows its nodes and pods, and the webhook that adds the agent."""
