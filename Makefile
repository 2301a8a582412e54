# "make help" lists the targets. Those for shipping are in deploy/, those for the heavier suites in test/.
.DEFAULT_GOAL := help
SHELL := bash

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GO_BUILD = go build -ldflags '-s -w -X main.stamped=$(VERSION)'

# Programs, tests and linters share these, so that a dependency is compiled once, and once more for the race detector.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

# .ci/run installs the same version ready-made.
GOLANGCI_LINT := bin/tools/golangci-lint-v2.12.2/bin/golangci-lint
CSI_SANITY := bin/tools/csi-sanity-v5.6.0/csi-sanity

# The race detector needs a C compiler. Without one the tests run all the same, and say so.
RACE := $(if $(shell command -v $$(go env CC)),-race)
WITH_CGO := $(if $(RACE),CGO_ENABLED=1)

.PHONY: help build demo test stress soak bench fuzz lint compat compat-record clean

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 16

build: ## Build bin/csi-medic
	$(GO_BUILD) -o bin/csi-medic ./cmd/csi-medic

bin/testbed: FORCE
	$(GO_BUILD) -o $@ ./test/cmd/testbed

demo: build bin/testbed ## Break a provider socket and a mount, and watch both being repaired
	@$(GO_BUILD) -o bin/demo ./test/demo
	@CSI_MEDIC_TEST_BIN=bin bin/demo

test: $(CSI_SANITY) ## Run the tests, with the race detector
	$(if $(RACE),,$(if $(filter true,$(CI)),$(error the race detector needs a C compiler),$(warning no C compiler: running WITHOUT the race detector)))
	@# Compiled now, so that no test with a short timeout shares the machine with a cold build.
	@go build -o /dev/null ./test/cmd/testbed && $(WITH_CGO) go build $(RACE) -o /dev/null ./cmd/csi-medic
	PATH="$(abspath $(dir $(CSI_SANITY))):$$PATH" $(WITH_CGO) go test $(RACE) -timeout 15m $(TESTFLAGS) ./...

ROUNDS ?= 5
stress: ## Run the tests ROUNDS times on an overloaded machine, to bring out rare races
	for _ in $$(seq $(ROUNDS)); do $(MAKE) test TESTFLAGS="-count 1 -parallel $$((4 * $$(nproc)))" || exit; done

soak: ## Run the chaos test with 1,000 faults, without hold and with it; SEED=N picks another sequence
	go test ./test/e2e -count 1 -timeout 1h -v -run '^TestChaos(WithHold)?$$' -parallel 1 -chaos.faults 1000 $(if $(SEED),-chaos.seed $(SEED))

bench: build bin/testbed ## Measure the real binary against its floors; ONLY=regexp picks figures
	@$(GO_BUILD) -o bin/bench ./test/bench
	@CSI_MEDIC_TEST_BIN=bin bin/bench $(if $(ONLY),-only '$(ONLY)')

FUZZTIME ?= 10s
fuzz: ## Fuzz each parser for FUZZTIME
	@git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		go test "./$$(dirname "$$file")" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) || exit; done

lint: $(GOLANGCI_LINT) ## Run gofmt, go vet and golangci-lint on all code
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	go mod tidy -diff
	go vet ./...
	$(GOLANGCI_LINT) run

compat: ## Check that nothing released breaks, and build the public packages against the newest CSI spec
	go test -count 1 ./test/compat/...
	@mkdir -p bin/compat && cp go.mod go.sum bin/compat
	go get -modfile bin/compat/go.mod github.com/container-storage-interface/spec@v1.14.0
	go build -modfile bin/compat/go.mod ./watcher/... ./registry/... ./recover/... ./deploy/embedded ./examples/...
	@rm bin/compat/go.mod bin/compat/go.sum

compat-record: ## After a release: describe this commit in test/compat/testdata
	go test -count 1 ./test/compat -record

clean: ## Remove what was built
	rm -rf bin dist

$(GOLANGCI_LINT):
	GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2

$(CSI_SANITY):
	GOBIN=$(abspath $(@D)) go install github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity@v5.6.0

FORCE:

include $(wildcard deploy/*.mk test/*/*.mk)
