apiVersion: v2
name: credkeeper
description: Keeps a cluster's bootstrap tokens, root CA ConfigMaps and service tokens in order
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
