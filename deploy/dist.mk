# The image and the release. docs/releases.md describes them.
.PHONY: image push destination dist test-image lint-image

ARCH ?= $(shell go env GOHOSTARCH)
IMAGE ?= csi-medic:dev
IMAGE_TAR ?= dist/csi-medic-image.tar
DIST ?= dist
DIST_ARCHES ?= amd64 arm64

MONITORS := $(DIST_ARCHES:%=bin/dist/linux_%/csi-medic)
PLUGINS := $(foreach os,linux darwin,$(DIST_ARCHES:%=bin/dist/$(os)_%/kubectl-csi_medic))
IMAGE_TOOL = bin/image --version '$(VERSION)'

# Helm wants a semantic version. A commit with no such tag gets the chart's own, with the commit after a plus.
CHART_VERSION = $(or $(shell sed -nE 's/^v?([0-9]+\.[0-9]+\.[0-9]+(-.+)?)$$/\1/p' <<<'$(VERSION)'),$(shell sed -n 's/^version: //p' $(CHART)/Chart.yaml)+$(VERSION))

# Nothing of the machine, the user or the day goes into an archive. "helm package" would record the day.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)
TAR = tar --create --format=gnu --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX,a-s --mtime=@$(SOURCE_DATE_EPOCH)

# bin/dist/OS_ARCH/PROGRAM. Without git's stamp, an exported tree gives the same bytes as a clone.
bin/dist/%: FORCE
	GOOS=$(word 1,$(subst _, ,$(*D))) GOARCH=$(word 2,$(subst _, ,$(*D))) $(GO_BUILD) -buildvcs=false -o $@ ./cmd/$(@F)

bin/image bin/testregistry: FORCE
	GOOS= GOARCH= go build -C deploy/image -buildvcs=false -o ../../$@ ./$(filter-out image,$(@F))

image: bin/image bin/dist/linux_$(ARCH)/csi-medic ## Write dist/csi-medic-image.tar, with no container engine; ARCH=arm64 for that architecture
	@mkdir -p $(dir $(IMAGE_TAR))
	$(IMAGE_TOOL) archive $(IMAGE_TAR) '$(IMAGE)' bin/dist/linux_$(ARCH)/csi-medic

push: destination $(MONITORS) ## Push one image for amd64 and arm64 to IMAGE=REGISTRY/NAME:TAG
	$(IMAGE_TOOL) push '$(IMAGE)' $(MONITORS)

# Checked first, since the programs can take minutes to compile.
destination: bin/image
	$(if $(filter file,$(origin IMAGE)),$(error name the destination: make push IMAGE=REGISTRY/NAME:TAG))
	@bin/image check '$(IMAGE)'

dist: bin/image $(MONITORS) $(PLUGINS) ## Build a release in dist/: programs, image, chart, SBOM and checksums
	@rm -rf bin/stage $(DIST)/{csi-medic_*,kubectl-csi_medic_*,csi-medic-*.tgz} && mkdir -p bin/stage $(DIST)
	@set -euo pipefail; for path in $(MONITORS) $(PLUGINS); do \
		dir=$${path%/*} program=$${path##*/}; name=$${program}_$(VERSION)_$${dir##*/}; \
		[ $$program = csi-medic ] && manual='README.md docs deploy/alerts' || manual=; \
		$(TAR) --exclude='*.go' --exclude=testdata --transform "s,^,$$name/," LICENSE $$manual -C $$dir $$program | gzip -n >$(DIST)/$$name.tar.gz; \
	done
	@$(IMAGE_TOOL) layout bin/stage/image $(MONITORS)
	@$(TAR) -C bin/stage/image oci-layout index.json blobs >$(DIST)/csi-medic_$(VERSION)_image.oci.tar
	@$(IMAGE_TOOL) sbom $(MONITORS) $(PLUGINS) >$(DIST)/csi-medic_$(VERSION)_sbom.cdx.json
	@cp -R $(CHART) bin/stage/csi-medic && cp LICENSE bin/stage/csi-medic
	@sed -i 's/^version: .*/version: $(CHART_VERSION)/; s/^appVersion: .*/appVersion: "$(VERSION)"/' bin/stage/csi-medic/Chart.yaml
	@sed -i 's/^  tag: dev$$/  tag: "$(VERSION)"/' bin/stage/csi-medic/values.yaml
	@set -o pipefail; $(TAR) -C bin/stage csi-medic | gzip -n >$(DIST)/csi-medic-$(CHART_VERSION).tgz
	@set -o pipefail; export LC_ALL=C; cd $(DIST) && sha256sum csi-medic_* kubectl-csi_medic_* csi-medic-*.tgz | tee SHA256SUMS

# deploy/image is a module of its own, which ./... leaves out. It starts no goroutine, so it is
# tested with the flags that it is built with, and compiled only once.
test: test-image
test-image:
	go test -C deploy/image -count 1 ./...

lint: lint-image
lint-image: $(GOLANGCI_LINT)
	cd deploy/image && go mod tidy -diff && go vet ./... && $(abspath $(GOLANGCI_LINT)) run
