.PHONY: image manifests

ARCH ?= $(shell go env GOHOSTARCH)
IMAGE ?= csi-medic:dev
IMAGE_TAR ?= dist/csi-medic-image.tar
CHART := deploy/helm/csi-medic

# Where test/cluster/install puts helm and the Kubernetes programs. Those in PATH serve as well.
K8S_BIN ?= bin/tools/kubernetes/bin
export PATH := $(abspath $(K8S_BIN)):$(PATH)

image: ## Write dist/csi-medic-image.tar, with no container engine; ARCH=arm64 for that architecture
	GOOS=linux GOARCH=$(ARCH) $(GO_BUILD) -o bin/linux-$(ARCH)/csi-medic ./cmd/csi-medic
	@mkdir -p $(dir $(IMAGE_TAR))
	GOOS= GOARCH= go run ./deploy/image -program bin/linux-$(ARCH)/csi-medic -tag $(IMAGE) -o $(IMAGE_TAR)

manifests: ## Generate deploy/manifests, and the chart's copy of the alert rules
	cp deploy/alerts/prometheus-rules.yaml $(CHART)/files/prometheus-rules.yaml
	go test ./deploy/helm -count 1 -run '^TestManifestsAreInStep$$' -update
