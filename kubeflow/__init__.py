"""Submits, schedules and triggers pipeline runs on Vertex or Kubeflow, and checks the setup."""
