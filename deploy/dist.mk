DIST ?= dist
DIST_ARCHES := amd64 arm64

.PHONY: dist
dist: ## Build archives for amd64 and arm64, with checksums, in dist/
	@mkdir -p $(DIST) && rm -f $(DIST)/csi-medic_*.tar.gz
	@set -euo pipefail; for arch in $(DIST_ARCHES); do \
		name=csi-medic_$(VERSION)_linux_$$arch; stage=bin/dist/$$arch; \
		echo "$(DIST)/$$name.tar.gz"; \
		GOOS=linux GOARCH=$$arch $(GO_BUILD) -o $$stage/csi-medic ./cmd/csi-medic; \
		tar --create --sort=name --owner=0 --group=0 --numeric-owner --mode=go=rX \
			--mtime=@$${SOURCE_DATE_EPOCH:-$$(git log -1 --format=%ct 2>/dev/null || date +%s)} \
			--exclude='*.go' --exclude=testdata --transform "s,^,$$name/," \
			LICENSE $(wildcard README.md) docs deploy/alerts -C $$stage csi-medic | gzip -n >$(DIST)/$$name.tar.gz; \
	done
	@cd $(DIST) && sha256sum csi-medic_*.tar.gz >SHA256SUMS
