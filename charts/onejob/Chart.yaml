apiVersion: v2
name: onejob
description: GitHub Actions runners or Azure Pipelines agents that run one job each and scale from zero
version: 0.2.0
# Native sidecars and podReplacementPolicy are enabled by default from this version.
kubeVersion: ">=1.29.0-0"
