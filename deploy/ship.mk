.PHONY: manifests

CHART := deploy/helm/csi-medic

# Where test/cluster/install puts helm and the Kubernetes programs. Those in PATH serve as well.
K8S_BIN ?= bin/tools/kubernetes/bin
export PATH := $(abspath $(K8S_BIN)):$(PATH)

manifests: ## Generate deploy/manifests, and the chart's copy of the alert rules
	cp deploy/alerts/prometheus-rules.yaml $(CHART)/files/prometheus-rules.yaml
	go test ./deploy/helm -count 1 -run '^TestManifestsAreInStep$$' -update
