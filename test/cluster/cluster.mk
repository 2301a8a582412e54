.PHONY: test-cluster

test-cluster: image bin/testbed bin/testregistry ## Test the chart on a real one-node Kubernetes; needs root and test/cluster/install; RUN=regexp picks steps
	$(GO_BUILD) -o bin/plugins/ ./cmd/kubectl-csi_medic
	go test -tags cluster ./test/cluster -count 1 -timeout 11m -v $(if $(RUN),-run 'TestNode/($(RUN))') $(TESTFLAGS)
